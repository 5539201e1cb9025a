package controlplane

import "atoll.dev/atoll/internal/supervise"

func (p *Plane) leadMetrics(*supervise.Group) {}

func (p *Plane) leadStacks(*supervise.Group) {}
