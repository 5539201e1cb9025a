package controlplane

import (
	"context"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/supervise"
)

func (s *parts) metricsPart() *part {
	return &part{name: component.MetricsServer, differs: func(_, _ *Plane) bool { return false },
		start: func(context.Context, *Plane, *supervise.Group) (*supervise.Process, error) { return nil, nil }}
}

func (p *Plane) leadMetrics(*supervise.Group) {}
