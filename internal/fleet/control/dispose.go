package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/objects"
)

// dispose hands a machine to its provider. The order is stored first, as a provider does nothing without one.
func (s *pass) dispose(ctx context.Context, m machine, fate v1alpha1.Disposal) error {
	m.Status.Orders.Disposal = fate
	if err := s.saveOne(ctx, m); err != nil {
		return err
	}
	s.machines, s.going = where(s.machines, func(other machine) bool { return other != m }), append(s.going, m)
	if m.DeletionTimestamp == nil {
		if err := s.Delete(ctx, m, client.Preconditions{UID: &m.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return s.editMachine(ctx, m, func(m machine) { controllerutil.RemoveFinalizer(m, finalizer) })
}

// letGo finishes the disposals that were cut off, and leaves the hosts alone whose objects only go with a namespace or a definition.
func (s *pass) letGo(ctx context.Context) (err error) {
	for _, m := range s.machines {
		fate := m.Status.Orders.Disposal
		if fate == "" && m.DeletionTimestamp != nil && !v1alpha1.Marked(s.cluster, v1alpha1.DestroyAnnotation) {
			if swept, err := s.Swept(ctx, m); err != nil {
				return err
			} else if swept || s.cluster.UID == "" {
				fate = v1alpha1.Keep
			}
		}
		if fate != "" {
			err = errors.Join(err, s.dispose(ctx, m, fate))
		}
	}
	return err
}

// destroy ends a cluster. It needs no kit and no API, and passes over the hosts that do not answer.
func (s *pass) destroy(ctx context.Context) (err error) {
	// The workers go first.
	for _, m := range slices.Backward(s.machines) {
		if infra(m).Existing && m.Status.Node.HostKey != "" {
			host, failure := s.host(ctx, m)
			if failure == nil {
				failure = s.run().Wipe(ctx, host)
			}
			if errors.Is(failure, bootstrap.ErrLeft) {
				s.Events.Eventf(s.cluster, corev1.EventTypeWarning, "MachineLeft", "%s: %s", m.Name, objects.Line(failure))
			} else if failure != nil {
				m.Status.Node.Message = objects.Line(fmt.Errorf("it cannot be wiped: %w", failure))
				continue
			}
		}
		err = errors.Join(err, s.dispose(ctx, m, v1alpha1.Destroy))
	}
	status := &s.cluster.Status
	status.Ready, status.Serves, status.Stuck, status.Message = false, false, false, "it is being destroyed"
	status.Destroyed = len(s.machines)+len(s.going) == 0
	return err
}
