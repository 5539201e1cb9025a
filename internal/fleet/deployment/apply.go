package deployment

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/objects"
)

// apply has the API try all writes before it makes one. No object owns another, so no deletion ever cascades to a machine.
func (k *Keeper) apply(ctx context.Context, d *kcm.ClusterDeployment, r rendering) error {
	cluster := kinds.Copy(r.cluster)
	passOn(d, cluster)
	writes, err := differing(ctx, k, []*v1alpha1.Cluster{cluster}, func(to, from *v1alpha1.Cluster) { to.Spec = from.Spec })
	pools, poolsErr := differing(ctx, k, r.pools, func(to, from *v1alpha1.MachinePool) { to.Spec = from.Spec })
	machines, machinesErr := differing(ctx, k, r.machines, func(to, from *v1alpha1.Machine) { to.Spec = from.Spec })
	if err := errors.Join(err, poolsErr, machinesErr, k.checkListed(ctx, client.ObjectKeyFromObject(d), r.machines)); err != nil {
		return err
	}
	// The Cluster comes last, so that its status is never taken for that of a layout which is still to be written.
	writes = slices.Concat(pools, machines, writes)
	for _, to := range []client.Client{client.NewDryRunClient(k), k} {
		for _, object := range writes {
			if object = object.DeepCopyObject().(client.Object); object.GetUID() == "" {
				err = to.Create(ctx, object)
			} else {
				err = to.Update(ctx, object)
			}
			if err != nil {
				return err
			}
		}
		if d.Spec.DryRun {
			return nil
		}
	}
	return k.prune(ctx, client.ObjectKeyFromObject(d), r)
}

// checkListed refuses what would make one host into two machines, or into another kind of one.
func (k *Keeper) checkListed(ctx context.Context, key client.ObjectKey, listed []*v1alpha1.Machine) error {
	live, err := objects.List[v1alpha1.Machine](ctx, k, objects.Of(key))
	type endpoint struct {
		Address string
		Port    int
	}
	endpointOf := func(m *v1alpha1.Machine) (e endpoint) {
		_ = json.Unmarshal(m.Spec.Settings, &e) // Not every provider has these.
		return endpoint{strings.ToLower(e.Address), cmp.Or(e.Port, 22)}
	}
	for _, m := range listed {
		for _, other := range slices.Concat(live, listed) {
			if at := endpointOf(m); other.Name != m.Name && at.Address != "" && at == endpointOf(other) {
				return fmt.Errorf("%s and %s are one host; list it once, and to rename it remove it first", other.Name, m.Name)
			} else if other.Name == m.Name && other.Spec.IsController() != m.Spec.IsController() {
				return fmt.Errorf("%s is a %s and cannot become a %s; give it that role, or remove it first", m.Name, other.Spec.Role, m.Spec.Role)
			}
		}
	}
	return err
}

// differing returns the objects that are not as wanted, ready to be written.
func differing[T any, P interface {
	*T
	client.Object
}](ctx context.Context, from client.Reader, wanted []P, copySpec func(to, from P)) (writes []client.Object, err error) {
	for _, want := range wanted {
		have := P(new(T))
		switch err := from.Get(ctx, client.ObjectKeyFromObject(want), have); {
		case apierrors.IsNotFound(err):
			writes = append(writes, want)
			continue
		case err != nil:
			return nil, err
		case objects.ClusterOf(have) != objects.ClusterOf(want):
			return nil, fmt.Errorf("the template renders %s, which is not this deployment's; give the deployment another name", want.GetName())
		}
		next := P(kinds.Copy((*T)(have)))
		copySpec(next, want)
		next.SetLabels(want.GetLabels())
		// Those of people and of the control plane stay.
		annotations := maps.Clone(want.GetAnnotations())
		for name, value := range have.GetAnnotations() {
			if annotations == nil {
				annotations = map[string]string{}
			}
			if _, rendered := annotations[name]; !rendered || strings.HasPrefix(name, v1alpha1.Group) {
				annotations[name] = value
			}
		}
		if next.SetAnnotations(annotations); !objects.Same(next, have) {
			writes = append(writes, next)
		}
	}
	return writes, nil
}

// prune only asks. The control plane removes each machine when that is safe.
func (k *Keeper) prune(ctx context.Context, key client.ObjectKey, r rendering) error {
	pools, poolsErr := objects.List[v1alpha1.MachinePool](ctx, k, objects.Of(key))
	machines, err := objects.List[v1alpha1.Machine](ctx, k, objects.Of(key))
	if err := errors.Join(poolsErr, err); err != nil {
		return err
	}
	for _, pool := range pools {
		switch {
		case slices.ContainsFunc(r.pools, func(p *v1alpha1.MachinePool) bool { return p.Name == pool.Name }):
		case pool.Spec.Replicas > 0 || slices.ContainsFunc(machines, func(m *v1alpha1.Machine) bool { return m.Spec.Pool == pool.Name }):
			err = errors.Join(err, k.Edit(ctx, pool, func() { pool.Spec.Replicas = 0 }))
		default:
			err = errors.Join(err, client.IgnoreNotFound(k.Delete(ctx, pool)))
		}
	}
	for _, m := range machines {
		if m.Spec.Pool == "" && m.DeletionTimestamp == nil && !slices.ContainsFunc(r.machines, func(o *v1alpha1.Machine) bool { return o.Name == m.Name }) {
			err = errors.Join(err, client.IgnoreNotFound(k.Delete(ctx, m)))
		}
	}
	return err
}
