package controlplane

import (
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) leadStacks(*supervise.Group) {}
