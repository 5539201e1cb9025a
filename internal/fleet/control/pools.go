package control

import (
	"cmp"
	"slices"
	"strconv"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/objects"
)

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
