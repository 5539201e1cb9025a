package controlplane

import (
	"atoll.dev/atoll/internal/addons/stacks"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/supervise"
)

// startStacks follows this controller's manifests, and returns the leader's duty of applying them.
func (p *Plane) startStacks(g *supervise.Group) func(*supervise.Group) {
	if p.Disabled.Has(component.Applier) {
		return func(*supervise.Group) {}
	}
	return stacks.Start(g, stacks.Options{
		Paths: p.Paths, Controller: p.Name(), ClusterID: p.ClusterID(),
		Config: p.credential("admin").REST(), Client: p.client, Reserved: p.builtIn().Reserves,
	}).Lead
}
