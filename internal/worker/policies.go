package worker

import (
	"context"

	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

func (w *Worker) enforcePolicies(context.Context, *supervise.Group, profile.Settings) error {
	return nil
}
