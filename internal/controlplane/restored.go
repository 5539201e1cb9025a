package controlplane

import (
	"context"

	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) finishRestore(context.Context, *supervise.Group) error { return nil }
