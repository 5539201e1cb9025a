package controlplane

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// After so long, a program that waits for a new API server starts all the same, and says what it lacks.
const newAPILimit = 30 * time.Second

// startsEmpty reports whether this start makes a cluster out of nothing. With no earlier state to catch up on,
// its steps may overlap: an API server serves administrators and nodes over a second before it has made its roles.
func (p *Plane) startsEmpty() bool {
	return p.founded && !p.DynamicConfig && (p.managesEtcd() || p.spec.Storage.Type == v1beta1.StorageKine && p.kine().SQLiteFile() != "")
}

// afterRoles holds back a program that the API server would refuse until then.
func (s *parts) afterRoles() func(context.Context) {
	if !s.current.startsEmpty() {
		return nil
	}
	api := s.apiServer().process
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, newAPILimit)
		defer cancel()
		_ = api.Ready(ctx)
	}
}

// awaitQuickly is for the moments in which a start waits for a child. Trouble is left to the step that follows.
func awaitQuickly(ctx context.Context, holds func(context.Context) bool) bool {
	condition := func(ctx context.Context) (bool, error) { return holds(ctx), nil }
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, newAPILimit, true, condition) == nil
}
