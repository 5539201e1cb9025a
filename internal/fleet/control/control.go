// Package control is the control plane of each cluster. It alone decides when a machine is made, restarted or removed.
package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kubeevent "sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/fleet/stock"
	"atoll.dev/atoll/internal/rollout/atoll"
)

const finalizer = v1alpha1.Group + "/control-plane"

// Plane looks after all clusters.
type Plane struct {
	objects.API
	Seed  objects.Seed
	Stock *stock.Stock
	Atoll atoll.Driver
	// Backups is the directory for those of all clusters.
	Backups string

	// stops holds a context.CancelFunc for each pass that runs, by the cluster's key.
	stops sync.Map
	// loginKeys holds the last ssh.Signer of each Secret, by its key.
	loginKeys sync.Map
}

// Start adds its controller. A pass lasts as long as the work on the hosts, so that nothing is decided in the middle of that.
func (p *Plane) Start(m manager.Manager) error {
	edited := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	halts := predicate.Funcs{UpdateFunc: func(e kubeevent.UpdateEvent) bool {
		if stop, runs := p.stops.Load(client.ObjectKeyFromObject(e.ObjectNew)); runs && halted(e.ObjectNew) && !halted(e.ObjectOld) {
			stop.(context.CancelFunc)()
		}
		return true
	}}
	reported := predicate.Funcs{UpdateFunc: func(e kubeevent.UpdateEvent) bool {
		return !objects.Same(infra(e.ObjectOld.(machine)), infra(e.ObjectNew.(machine)))
	}}
	return p.Controller(m, "clusters", 24).For(&v1alpha1.Cluster{}, builder.WithPredicates(halts, edited)).
		Watches(&v1alpha1.MachinePool{}, objects.ToCluster, builder.WithPredicates(edited)).
		Watches(&v1alpha1.Machine{}, objects.ToCluster, builder.WithPredicates(predicate.Or(edited, reported))).Complete(p.Every(p.pass))
}

func halted(cluster client.Object) bool {
	return v1alpha1.Marked(cluster, v1alpha1.PausedAnnotation) || v1alpha1.Marked(cluster, v1alpha1.DestroyAnnotation)
}

// pass is one over one cluster.
type pass struct {
	*Plane
	decision
	key client.ObjectKey
	// version is that of the kit in use.
	version string
	// going are the machines whose fate is told to their providers.
	going []machine
	// saved holds each object as the API has it.
	saved map[client.Object]client.Object
}

func (p *Plane) pass(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p.stops.Store(key, stop)
	defer p.stops.Delete(key)
	s, err := p.load(ctx, key)
	if err != nil {
		return 0, err
	}
	if err := s.letGo(ctx); err != nil || s.cluster.UID == "" {
		return objects.Never, err
	}
	status := &s.cluster.Status
	var next time.Duration
	switch {
	case v1alpha1.Marked(s.cluster, v1alpha1.PausedAnnotation):
		status.Ready, status.Stuck, status.Message, status.ObservedGeneration = false, true, "it is paused", s.cluster.Generation
	case v1alpha1.Marked(s.cluster, v1alpha1.DestroyAnnotation):
		err = s.destroy(ctx)
	default:
		next, err = s.converge(ctx)
	}
	if ctx.Err() != nil {
		return time.Second, nil
	}
	return next, errors.Join(err, s.save(ctx))
}

// load reads past the cache. From a list that lacked a new machine, another would be made.
func (p *Plane) load(ctx context.Context, key client.ObjectKey) (*pass, error) {
	s := &pass{Plane: p, key: key, saved: map[client.Object]client.Object{}, decision: decision{cluster: &v1alpha1.Cluster{}, now: time.Now()}}
	clusterErr := client.IgnoreNotFound(p.Fresh.Get(ctx, key, s.cluster))
	pools, poolsErr := objects.List[v1alpha1.MachinePool](ctx, p.Fresh, objects.Of(key))
	machines, err := objects.List[v1alpha1.Machine](ctx, p.Fresh, objects.Of(key))
	// A definition that has been deleted has no objects.
	if err := errors.Join(clusterErr, client.IgnoreNotFound(poolsErr), client.IgnoreNotFound(err)); err != nil {
		return nil, err
	}
	// Controllers come first in all things, and the oldest founds the cluster.
	first := func(a, b v1alpha1.Make) int {
		return cmp.Compare(map[bool]int{false: 1}[a.IsController()], map[bool]int{false: 1}[b.IsController()])
	}
	slices.SortStableFunc(pools, func(a, b *v1alpha1.MachinePool) int { return first(a.Spec.Make, b.Spec.Make) })
	slices.SortStableFunc(machines, func(a, b machine) int {
		return cmp.Or(first(a.Spec.Make, b.Spec.Make), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	s.pools, s.machines, s.saved[s.cluster] = pools, machines, kinds.Copy(s.cluster)
	for _, pool := range pools {
		s.saved[pool] = kinds.Copy(pool)
	}
	for _, m := range machines {
		s.saved[m] = kinds.Copy(m)
	}
	return s, nil
}

// save writes the cluster's status first, so that no repair goes uncounted.
func (s *pass) save(ctx context.Context) error {
	all := []client.Object{s.cluster}
	for _, m := range s.machines {
		all = append(all, m)
	}
	for _, pool := range s.pools {
		all = append(all, pool)
	}
	for _, object := range all {
		if err := s.saveOne(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// saveOne keeps the object as this pass has seen it, whatever the API answers with.
func (s *pass) saveOne(ctx context.Context, object client.Object) error {
	sent := object.DeepCopyObject().(client.Object)
	sent.SetResourceVersion(s.saved[object].GetResourceVersion())
	if err := s.SaveStatus(ctx, s.saved[object], sent); client.IgnoreNotFound(err) != nil {
		return err
	}
	s.saved[object] = object.DeepCopyObject().(client.Object)
	return nil
}

// editMachine changes what lies outside the status, on the newest copy.
func (s *pass) editMachine(ctx context.Context, m machine, edit func(machine)) error {
	trial := kinds.Copy(m)
	if edit(trial); objects.Same(trial, m) {
		return nil
	}
	newest := &v1alpha1.Machine{}
	if err := s.Fresh.Get(ctx, client.ObjectKeyFromObject(m), newest); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := s.Edit(ctx, newest, func() { edit(newest) }); err != nil {
		return client.IgnoreNotFound(err)
	}
	for _, copied := range []machine{m, s.saved[m].(machine)} {
		copied.ObjectMeta, copied.Spec = kinds.Copy(newest).ObjectMeta, newest.Spec
	}
	return nil
}
