package metricsserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/health"
)

// Registry writes atoll's objects, and never one that has become the user's.
type Registry struct{ Client dynamic.Interface }

func (r Registry) of(o object) dynamic.ResourceInterface {
	return r.Client.Resource(o.resource).Namespace(o.namespace)
}

// get returns nil for an object that is not there.
func (r Registry) get(ctx context.Context, o object) (*unstructured.Unstructured, error) {
	live, err := r.of(o).Get(ctx, o.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

// ours is false too for an object over which the user has applied another, which leaves our label on it.
func ours(live *unstructured.Unstructured) bool {
	return live.GetLabels()[managedByLabel] == manager && !slices.ContainsFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager != manager && e.FieldsV1 != nil && strings.Contains(e.FieldsV1.String(), `"f:spec"`)
	})
}

// EnsureAccess makes the server's role if that is missing: the leader may be of a version that knows nothing of it.
func (r Registry) EnsureAccess(ctx context.Context) error {
	for _, d := range access(nil) {
		live, err := r.get(ctx, d.object)
		if err == nil && live == nil {
			err = r.apply(ctx, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Publish registers the API, whose certificate is signed by one of the authorities.
// If the user has a metrics server, it gives way and returns a warning.
func (r Registry) Publish(ctx context.Context, authorities []byte, patches []v1beta1.Patch) error {
	for _, o := range []object{apiService, service} {
		live, err := r.get(ctx, o)
		if err != nil {
			return err
		}
		if live == nil || ours(live) {
			continue
		}
		if err := r.Withdraw(ctx); err != nil {
			return err
		}
		return health.Warning(fmt.Errorf("the %s %s is not atoll's, or was edited, so the built-in metrics-server is not used; "+
			"delete that object, or give every controller --disable-components metrics-server", o.kind, o.name))
	}
	all := slices.Concat(access(patches), registration(authorities, patches))
	for _, d := range all {
		if d.err != nil {
			return d.err
		}
	}
	for _, d := range all {
		if err := r.apply(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

func (r Registry) apply(ctx context.Context, d declaration) error {
	if d.err != nil {
		return d.err
	}
	if _, err := r.of(d.object).Apply(ctx, d.name, d.content, metav1.ApplyOptions{FieldManager: manager, Force: true}); err != nil {
		return fmt.Errorf("write the %s %s: %w", d.kind, d.name, err)
	}
	return nil
}

// Withdraw takes the API away. One that does not answer would break discovery, and with it the deletion of namespaces.
func (r Registry) Withdraw(ctx context.Context) error {
	return r.remove(ctx, apiService, endpoint, service, readerRole)
}

// WithdrawAccess is for when no controller runs the server.
func (r Registry) WithdrawAccess(ctx context.Context) error {
	return r.remove(ctx, binding, serverRole)
}

func (r Registry) remove(ctx context.Context, objects ...object) error {
	var problems []error
	for _, o := range objects {
		live, err := r.get(ctx, o)
		if err == nil && live != nil && ours(live) {
			err = r.of(o).Delete(ctx, o.name, *metav1.NewPreconditionDeleteOptions(string(live.GetUID())))
		}
		if err != nil && !apierrors.IsNotFound(err) {
			problems = append(problems, fmt.Errorf("delete the %s %s: %w", o.kind, o.name, err))
		}
	}
	return errors.Join(problems...)
}
