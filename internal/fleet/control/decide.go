package control

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/objects"
)

type machine = *v1alpha1.Machine

// decision is the next safe step for a cluster. It reads and writes only its own objects, and its caller carries it out.
type decision struct {
	cluster  *v1alpha1.Cluster
	pools    []*v1alpha1.MachinePool
	machines []machine
	now      time.Time
	// serves says that the API answers, and hasBackup that the manager has one.
	serves, hasBackup bool

	// grow has a pool once for each machine to make, and restart is the machine to drain and resize.
	grow    []*v1alpha1.MachinePool
	restart machine
	events  []event
	// stuck is what only a person can end.
	stuck []string
}

type event struct{ reason, message string }

func infra(m machine) v1alpha1.Infrastructure { return m.Status.Infrastructure }
func leaves(m machine) bool                   { return m.Status.Node.Leaving != "" }
func stays(m machine) bool                    { return !leaves(m) }
func isLost(m machine) bool                   { return infra(m).State == v1alpha1.Lost }
func repairing(m machine) bool                { return m.Status.Orders.Repair > infra(m).Repaired }
func works(m machine) bool                    { return m.Status.Node.Ready && !repairing(m) && stays(m) }
func holdsData(m machine) bool                { return m.Spec.IsController() && m.Status.Node.Joined }

func wasAdopted(m machine) bool { return m.Annotations[v1alpha1.AdoptedAnnotation] != "" }

// unborn reports whether no host has been made or found for a machine.
func unborn(m machine) bool {
	return !m.Status.Orders.Create && !wasAdopted(m) && (infra(m).State == "" || infra(m).State == v1alpha1.Pending)
}

func looksDead(m machine) bool {
	return stays(m) && (isLost(m) || infra(m).State == v1alpha1.Stopped || m.Status.Node.SilentSince != nil)
}

func where(all []machine, keep func(machine) bool) []machine {
	return slices.DeleteFunc(slices.Clone(all), func(m machine) bool { return !keep(m) })
}

func (d *decision) tell(reason, format string, args ...any) {
	d.events = append(d.events, event{reason, fmt.Sprintf(format, args...)})
}

func (d *decision) needsPerson(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(d.stuck, text) {
		d.stuck = append(d.stuck, text)
	}
}

func (d *decision) decide() {
	for _, m := range where(d.machines, stays) {
		d.mend(m)
	}
	// Until the declaration is whole again, no number is to be trusted.
	if err := v1alpha1.CheckControllers(d.pools, where(d.machines, func(m machine) bool { return m.DeletionTimestamp == nil })); err == nil {
		for _, pool := range d.pools {
			d.keepPool(pool)
		}
	} else if !slices.ContainsFunc(d.machines, func(m machine) bool { return m.DeletionTimestamp != nil }) {
		d.needsPerson("%v", err)
	}
	for _, m := range where(d.machines, stays) {
		switch {
		case m.Spec.Pool != "":
		case m.DeletionTimestamp != nil:
			d.retire(m, "it was deleted")
		case infra(m).State == v1alpha1.Pending:
			m.Status.Orders.Create = true
		}
	}
	for _, m := range d.machines {
		d.resize(m)
	}
}

// mayRepair counts one more repair, unless a safeguard forbids it.
func (d *decision) mayRepair(what string) bool {
	status, dead := &d.cluster.Status, len(where(d.machines, looksDead))
	status.Repairs = slices.DeleteFunc(status.Repairs, func(at metav1.Time) bool { return d.now.Sub(at.Time).Abs() > time.Hour })
	switch {
	case v1alpha1.Marked(d.cluster, v1alpha1.RepairPausedAnnotation):
		d.needsPerson("%s, and repair is paused", what)
	case dead > 1 && 2*dead > len(d.machines) && !v1alpha1.Marked(d.cluster, v1alpha1.RepairAnywayAnnotation):
		d.needsPerson("%d of %d machines look dead at once, so none is repaired; if that is no fault of the network or the provider, annotate the deployment with %s=true",
			dead, len(d.machines), v1alpha1.RepairAnywayAnnotation)
	case len(status.Repairs) >= d.cluster.Spec.Repair.Limit():
		d.needsPerson("%s, and the %d repairs of this hour are used up", what, len(status.Repairs))
	default:
		status.Repairs = append(status.Repairs, metav1.NewTime(d.now))
		return true
	}
	return false
}

// mend starts a machine that is stopped, and gives one up that is gone or dead. One that the provider is unsure of is left alone.
func (d *decision) mend(m machine) {
	silence, patience := m.Status.Node.SilentSince, d.cluster.Spec.Repair.Patience()
	switch state := infra(m).State; {
	case repairing(m) && state != v1alpha1.Lost, infra(m).Existing:
	case state == v1alpha1.Unknown && silence != nil:
		// After an outage of the provider's, its machines get the whole time to come back.
		m.Status.Node.SilentSince = new(metav1.NewTime(d.now))
	case state == v1alpha1.Stopped:
		if d.mayRepair(m.Name + " is stopped") {
			m.Status.Orders.Repair = infra(m).Repaired + 1
			d.tell("MachineStarted", "%s was stopped, and is started", m.Name)
		}
	case state == v1alpha1.Lost:
		d.giveUp(m, "it is gone")
	case state == v1alpha1.Running && silence != nil && d.now.Sub(silence.Time) > patience:
		d.giveUp(m, fmt.Sprintf("it has not answered for %s", patience))
	}
}

func (d *decision) giveUp(m machine, why string) {
	what := m.Name + ": " + why
	allLost := !slices.ContainsFunc(d.machines, func(o machine) bool { return holdsData(o) && !isLost(o) })
	switch {
	case d.serves, isLost(m) && !m.Status.Node.Joined:
	case !m.Spec.IsController():
		// Which volumes it holds is not known now.
		return
	case !isLost(m):
		// Even if it is not known to have joined: the manager's record may be older than that.
		d.needsPerson("%s, and may hold the only copy of the cluster's data; bring it back, or destroy it", what)
		return
	case !allLost:
		d.needsPerson("%s, and the other controllers have no quorum; recover that on one of them", what)
		return
	case !d.hasBackup:
		d.needsPerson("%s, and with it the cluster's data, of which the manager has no backup; no empty cluster is made in its place", what)
		return
	}
	if d.mayLoseVolumes(m) && d.mayRepair(what) {
		m.Status.Node.Leaving = why
		d.tell("MachineReplaced", "%s, and is replaced", what)
	}
}

func (d *decision) mayLoseVolumes(m machine) bool {
	if held := m.Status.Node.Volumes; len(held) > 0 && !v1alpha1.Marked(m, v1alpha1.AbandonVolumesAnnotation) {
		d.needsPerson("%s is to go, and holds the local volumes of %s; delete those claims, or annotate the Machine with %s=true",
			m.Name, strings.Join(held, ", "), v1alpha1.AbandonVolumesAnnotation)
		return false
	}
	return true
}

// othersWork reports whether the cluster can spare a machine now. A worker that is down elsewhere does not hold a controller up.
func (d *decision) othersWork(m machine) bool {
	return d.restart == nil && !slices.ContainsFunc(d.machines, func(o machine) bool {
		return o != m && !works(o) && (leaves(o) || repairing(o) || o.Spec.IsController() || o.Spec.Pool == m.Spec.Pool)
	})
}

// retire takes a machine out that is not broken, but only one at a time.
func (d *decision) retire(m machine, why string) {
	joined := m.Status.Node.Joined
	switch {
	case !joined && wasAdopted(m) && m.DeletionTimestamp == nil && !d.serves:
		d.needsPerson("%s is to go, and nobody has seen what it holds since it was adopted; let the manager reach it, or delete its Machine", m.Name)
		return
	case !joined && !d.serves:
	case !d.serves && m.DeletionTimestamp != nil:
		d.needsPerson("%s is to go, which takes the cluster's API; bring that back, or delete the deployment", m.Name)
		return
	case !d.serves, joined && (works(m) || m.Spec.IsController()) && !d.othersWork(m), !d.mayLoseVolumes(m):
		return
	case holdsData(m) && len(where(d.machines, func(o machine) bool { return holdsData(o) && stays(o) })) == 1:
		d.needsPerson("%s is to go, and is the only controller; declare another first", m.Name)
		return
	}
	m.Status.Node.Leaving = why
	d.tell("MachineRemoved", "%s is removed, as %s", m.Name, why)
}

func upToDate(m machine, pool *v1alpha1.MachinePool) bool {
	return m.DeletionTimestamp == nil && m.Spec.Role == pool.Spec.Role && m.Spec.Provider == pool.Spec.Provider && objects.Same(m.Spec.Settings, pool.Spec.Settings)
}

// keepPool replaces by adding one first, so the pool never has fewer than it should.
func (d *decision) keepPool(pool *v1alpha1.MachinePool) {
	members := func() []machine {
		return where(d.machines, func(m machine) bool { return stays(m) && m.Spec.Pool == pool.Name })
	}
	isOld := func(m machine) bool { return !upToDate(m, pool) }
	room := pool.Spec.Replicas
	if slices.ContainsFunc(members(), func(m machine) bool { return isOld(m) && !unborn(m) }) {
		room++
	}
	for _, m := range slices.Backward(where(members(), unborn)) {
		if isOld(m) || len(members()) > room {
			m.Status.Node.Leaving = "it is not needed"
		}
	}
	for _, m := range members() {
		m.Status.Orders.Create = m.Status.Orders.Create || infra(m).State == v1alpha1.Pending
	}
	all, old := members(), where(members(), isOld)
	for range pool.Spec.Replicas - len(all) {
		d.grow = append(d.grow, pool)
	}
	// The manager's objects may be older than the machines.
	adopted := slices.ContainsFunc(all, func(m machine) bool {
		return m.Annotations[v1alpha1.AdoptedAnnotation] == strconv.FormatInt(pool.Generation, 10) && m.DeletionTimestamp == nil
	})
	deleted := slices.ContainsFunc(all, func(m machine) bool { return m.DeletionTimestamp != nil })
	switch surplus := len(all) > pool.Spec.Replicas; {
	case !surplus && len(old) == 0:
	case adopted && !deleted:
		d.needsPerson("%s has %d machines, some of them adopted, and %d are declared; none is removed until you change the pool's declaration or delete a Machine",
			pool.Name, len(all), pool.Spec.Replicas)
	case surplus:
		victim := slices.MinFunc(all, func(a, b machine) int {
			return cmp.Or(cmp.Compare(worth(a, pool), worth(b, pool)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
		if pool.Spec.Replicas == 0 && !deleted && works(victim) && !d.hasSpare(pool.Spec.IsController()) {
			return
		}
		d.retire(victim, map[bool]string{true: "its make is no longer the pool's, or it was deleted", false: "its pool has shrunk"}[isOld(victim)])
	case len(all) == pool.Spec.Replicas && len(d.grow) == 0 && !d.surges() && (d.othersWork(old[0]) || !slices.ContainsFunc(old, works)):
		d.grow = append(d.grow, pool)
	}
}

// hasSpare reports whether more controllers, or workers, work than are declared. So a pool that gives way to another waits for that.
func (d *decision) hasSpare(controller bool) bool {
	spare := len(where(d.machines, func(m machine) bool { return m.Spec.IsController() == controller && m.Spec.Pool != "" && works(m) }))
	for _, pool := range d.pools {
		if pool.Spec.IsController() == controller {
			spare -= pool.Spec.Replicas
		}
	}
	return spare > 0
}

// surges reports whether some pool is in the middle of a replacement.
func (d *decision) surges() bool {
	return slices.ContainsFunc(d.pools, func(pool *v1alpha1.MachinePool) bool {
		members := where(d.machines, func(m machine) bool { return m.Spec.Pool == pool.Name })
		return len(members) > pool.Spec.Replicas && slices.ContainsFunc(members, func(m machine) bool { return !works(m) || !upToDate(m, pool) && len(m.Status.Node.Volumes) == 0 })
	})
}

// worth is higher for a machine that is better kept. Each reason outweighs all that follow.
func worth(m machine, pool *v1alpha1.MachinePool) (weight int) {
	harmless := len(m.Status.Node.Volumes) == 0 || v1alpha1.Marked(m, v1alpha1.AbandonVolumesAnnotation)
	for _, reason := range []bool{m.DeletionTimestamp == nil, upToDate(m, pool), !harmless, works(m)} {
		if weight *= 2; reason {
			weight++
		}
	}
	return weight
}

// resize may restart a machine, so it waits like a removal.
func (d *decision) resize(m machine) {
	if i := infra(m); i.State != v1alpha1.Running || i.ObservedGeneration != m.Generation || repairing(m) || leaves(m) {
		return
	} else if i.Drift == "" {
		m.Status.Node.Size = m.Spec.Size
		return
	}
	declared := m.Status.Node.Size != m.Spec.Size
	if what := m.Name + " " + infra(m).Drift; len(d.grow) == 0 && d.othersWork(m) && (declared || d.mayRepair(what)) {
		d.restart = m
		d.tell("MachineResized", "%s, and is resized", what)
	}
}
