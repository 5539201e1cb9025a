package control

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/host/hosttest"
)

// world stands in for the provider and the engine. A machine is named after its pool, c or w, and a serial number.
type world struct {
	decision
	serial int
	log    []string
}

func newWorld(controllers, workers int) *world {
	w := &world{decision: decision{cluster: &v1alpha1.Cluster{}, now: time.Unix(1e9, 0)}}
	for i, role := range []string{"controller", "worker"} {
		pool := &v1alpha1.MachinePool{ObjectMeta: metav1.ObjectMeta{Name: role[:1], Generation: 1}}
		pool.Spec = v1alpha1.PoolSpec{Replicas: []int{controllers, workers}[i], Make: v1alpha1.Make{Role: role}}
		w.pools = append(w.pools, pool)
	}
	w.settle()
	w.log = nil
	return w
}

func (w *world) machine(name string) machine {
	return where(w.machines, func(m machine) bool { return m.Name == name })[0]
}

func (w *world) set(state v1alpha1.State, names ...string) {
	for _, name := range names {
		w.machine(name).Status.Infrastructure.State, w.machine(name).Status.Node.Ready = state, false
	}
}

// round decides once, and lets each machine get one step further if gets says so.
func (w *world) round(gets func() bool) {
	voters := where(w.machines, holdsData)
	w.grow, w.restart, w.events, w.stuck, w.now = nil, nil, nil, nil, w.now.Add(time.Second)
	w.serves = 2*len(where(voters, func(m machine) bool { return m.Status.Node.Ready })) > len(voters)
	w.decide()
	for _, pool := range w.grow {
		w.serial++
		m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(pool.Name, w.serial), CreationTimestamp: metav1.NewTime(w.now)}}
		m.Spec = v1alpha1.MachineSpec{Pool: pool.Name, Make: pool.Spec.Make}
		w.machines, w.log = append(w.machines, m), append(w.log, "+"+m.Name)
	}
	if m := w.restart; m != nil {
		m.Status.Orders.Repair, m.Status.Node.Ready = infra(m).Repaired+1, false
	}
	for _, m := range slices.Clone(w.machines) {
		switch i, node := &m.Status.Infrastructure, &m.Status.Node; {
		case !gets():
		case leaves(m):
			w.machines, w.log = where(w.machines, func(other machine) bool { return other != m }), append(w.log, "-"+m.Name)
		case i.State == "":
			i.State = v1alpha1.Pending
		case repairing(m):
			i.State, i.Drift, i.Repaired, w.log = v1alpha1.Running, "", m.Status.Orders.Repair, append(w.log, "!"+m.Name)
		case i.State == v1alpha1.Pending && m.Status.Orders.Create:
			i.State = v1alpha1.Running
		case i.State == v1alpha1.Running && node.SilentSince == nil:
			node.Joined, node.Ready = true, true
		}
	}
}

// settle returns what has happened, and what is stuck.
func (w *world) settle() string {
	for range 80 {
		w.round(func() bool { return true })
	}
	return strings.TrimSpace(strings.Join(w.log, " ") + " " + strings.Join(w.stuck, "; "))
}

// rename withdraws a pool, and declares its like.
func (w *world) rename(index int, name string) {
	w.pools = append(w.pools, &v1alpha1.MachinePool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: w.pools[index].Spec})
	w.pools[index].Spec.Replicas = 0
}

func annotate(object *metav1.ObjectMeta, name string) {
	metav1.SetMetaDataAnnotation(object, name, "true")
}

func TestDecisions(t *testing.T) {
	silent := func(w *world, name string, ago time.Duration) {
		w.set(v1alpha1.Running, name)
		w.machine(name).Status.Node.SilentSince = new(metav1.NewTime(w.now.Add(-ago)))
	}
	for _, c := range []struct {
		want  string
		upset func(*world)
	}{
		{"+w6", func(w *world) { w.pools[1].Spec.Replicas = 3 }},
		{"-c1 -c2", func(w *world) { w.pools[0].Spec.Replicas = 1 }},
		{"2 controllers are declared", func(w *world) { w.pools[0].Spec.Replicas = 2 }},
		{"0 controllers are declared", func(w *world) { w.pools = nil }},
		{"", func(w *world) { w.pools = w.pools[:1] }},
		{"+w6 -w4 +w7 -w5", func(w *world) { w.pools[1].Spec.Settings = []byte(`{"a": 1}`) }},
		{"+v6 +v7 -w4 -w5", func(w *world) { w.rename(1, "v") }},
		{"+c6 -c2", func(w *world) { w.machine("c2").DeletionTimestamp = new(metav1.NewTime(w.now)) }},
		{"+c6 -c1", func(w *world) { w.set(v1alpha1.Lost, "c1") }},
		{"!w4", func(w *world) { w.set(v1alpha1.Stopped, "w4") }},
		{"", func(w *world) {
			w.set(v1alpha1.Unknown, "w4")
			w.machine("w4").Status.Node.SilentSince = &metav1.Time{}
		}},
		{"", func(w *world) { silent(w, "w4", time.Minute) }},
		{"+w6 -w4", func(w *world) { silent(w, "w4", time.Hour) }},
		{"3 of 5 machines look dead", func(w *world) { w.set(v1alpha1.Lost, "c1", "w4", "w5") }},
		{"c1: it is gone, and the other controllers have no quorum", func(w *world) { w.set(v1alpha1.Lost, "c1", "c2") }},
		{"c1: it is gone, and with it the cluster's data", func(w *world) { w.set(v1alpha1.Lost, "c1", "c2", "c3") }},
		{"w4 is stopped, and repair is paused", func(w *world) {
			w.set(v1alpha1.Stopped, "w4")
			annotate(&w.cluster.ObjectMeta, v1alpha1.RepairPausedAnnotation)
		}},
		{"!w4 w5 is stopped, and the 1 repairs", func(w *world) { w.set(v1alpha1.Stopped, "w4", "w5"); w.cluster.Spec.Repair.PerHour = 1 }},
		{"w4 is to go, and holds the local volumes of a/b", func(w *world) { w.set(v1alpha1.Lost, "w4"); w.machine("w4").Status.Node.Volumes = []string{"a/b"} }},
		{"-w5", func(w *world) { w.pools[1].Spec.Replicas, w.machine("w4").Status.Node.Volumes = 1, []string{"a/b"} }},
		{"w has 2 machines, some of them adopted", func(w *world) {
			w.pools[1].Spec.Replicas, w.machine("w4").Annotations = 1, map[string]string{v1alpha1.AdoptedAnnotation: "1"}
		}},
		{"w has 3 machines, some of them adopted", func(w *world) {
			found := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "w9", Annotations: map[string]string{v1alpha1.AdoptedAnnotation: "1"}}}
			found.Spec, w.machines = w.machine("w4").Spec, append(w.machines, found)
		}},
		{"!c1 !c2", func(w *world) {
			w.machine("c1").Status.Infrastructure.Drift, w.machine("c2").Status.Infrastructure.Drift = "has 1", "has 2"
		}},
	} {
		w := newWorld(3, 2)
		c.upset(w)
		if got := w.settle(); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" || len(w.stuck) == 0 && got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestALoneControllerIsGivenUpOnlyWhenItIsGoneAndHasABackup(t *testing.T) {
	w := newWorld(1, 1)
	w.hasBackup = true
	w.set(v1alpha1.Running, "c1")
	w.machine("c1").Status.Node.SilentSince = &metav1.Time{}
	hosttest.WantText(t, "|"+w.settle(), "|c1: it has not answered")
	w.machine("c1").Status.Node.Joined = false
	hosttest.WantText(t, "|"+w.settle(), "|c1: it has not answered")
	w.machine("c1").Status.Node.Joined = true
	w.set(v1alpha1.Lost, "c1")
	hosttest.WantText(t, w.settle(), "+c3 -c1")
}

func TestAPoolOutlastsOneThatDoesNotCome(t *testing.T) {
	w := newWorld(1, 2)
	w.rename(1, "v")
	for range 10 {
		w.round(func() bool { return false })
	}
	if leaving := where(w.machines, leaves); len(leaving) > 0 {
		t.Errorf("%q leave, and no new worker works", names(leaving))
	}
}

func TestSilenceCountsFromTheEndOfAnOutage(t *testing.T) {
	w := newWorld(1, 2)
	w.set(v1alpha1.Unknown, "w2")
	w.machine("w2").Status.Node.SilentSince = new(metav1.NewTime(w.now.Add(-time.Hour)))
	w.settle()
	w.set(v1alpha1.Running, "w2")
	if got := w.settle(); got != "" {
		t.Errorf("a machine that is booting gets %q", got)
	}
	w.now = w.now.Add(time.Hour)
	hosttest.WantText(t, w.settle(), "+w4 -w2")
}

// TestQuorumIsKept changes the declaration at any moment, and lets the machines get on at any pace.
func TestQuorumIsKept(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(3, 2)
		for round := range 150 {
			switch pool := w.pools[random.IntN(2)]; random.IntN(40) {
			case 0:
				pool.Spec.Replicas = 3 + 2*random.IntN(2)
			case 1:
				pool.Spec.Settings = fmt.Appendf(nil, `{"a": %d}`, round)
			case 2:
				w.machines[random.IntN(len(w.machines))].Status.Infrastructure.Drift = "has 1"
			case 3:
				w.machines[random.IntN(len(w.machines))].DeletionTimestamp = new(metav1.NewTime(w.now))
			}
			w.cluster.Status.Repairs = nil
			w.round(func() bool { return random.IntN(2) == 0 })
			joined := where(w.machines, func(m machine) bool { return m.Status.Node.Joined })
			if down := where(joined, func(m machine) bool { return holdsData(m) && !works(m) }); len(down) > 1 || len(where(joined, holdsData)) < 3 {
				t.Fatalf("seed %d: %q are down at once, after %q", seed, names(down), w.log)
			}
			if workers := where(joined, func(m machine) bool { return !holdsData(m) && works(m) }); len(workers) == 0 {
				t.Fatalf("seed %d: no worker works, after %q", seed, w.log)
			}
		}
		for range 3 {
			w.cluster.Status.Repairs = nil
			w.settle()
		}
		for _, pool := range w.pools {
			members := where(w.machines, func(m machine) bool { return m.Spec.Pool == pool.Name })
			if len(members) != pool.Spec.Replicas || slices.ContainsFunc(members, func(m machine) bool { return !works(m) || !upToDate(m, pool) || infra(m).Drift != "" }) {
				t.Fatalf("seed %d: it ends with %q for %d, and %q", seed, names(members), pool.Spec.Replicas, w.stuck)
			}
		}
	}
}
