package control

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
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
