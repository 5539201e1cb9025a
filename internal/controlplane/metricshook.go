package controlplane

import "atoll.dev/atoll/internal/supervise"

func (p *Plane) leadMetrics(*supervise.Group) {}
