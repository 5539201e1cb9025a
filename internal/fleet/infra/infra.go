// Package infra is the provider's side of the contract for machines. A provider knows nothing of what runs on them.
package infra

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/objects"
)

// Watch has pass called for each Machine of a provider: each period, and when its spec or its orders change.
func Watch(api objects.API, m manager.Manager, provider string, workers int, pass func(context.Context, *v1alpha1.Machine) (time.Duration, error)) error {
	own := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.(*v1alpha1.Machine).Spec.Provider == provider })
	ordered := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, now := e.ObjectOld.(*v1alpha1.Machine), e.ObjectNew.(*v1alpha1.Machine)
		return before.Generation != now.Generation || before.Status.Orders != now.Status.Orders
	}}
	return api.Controller(m, provider, workers).For(&v1alpha1.Machine{}, builder.WithPredicates(own, ordered)).Complete(
		api.Every(func(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
			machine := &v1alpha1.Machine{}
			if err := api.Get(ctx, key, machine); err != nil || machine.Spec.Provider != provider {
				return objects.Never, client.IgnoreNotFound(err)
			}
			return pass(ctx, machine)
		}))
}

// Read decodes a provider's settings, and refuses any that it does not know.
func Read[T any](field string, text json.RawMessage) (settings T, err error) {
	if text != nil {
		if err := yaml.UnmarshalStrict(text, &settings); err != nil {
			return settings, fmt.Errorf("%s: %w", field, err)
		}
	}
	return settings, nil
}
