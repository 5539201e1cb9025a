package controlplane

import (
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/loadbalancer"
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) leadLoadBalancers(g *supervise.Group, nodes *kubewatch.Cache[*corev1.Node]) {
	loadbalancer.Allocator{Spec: p.spec, Client: p.client, Nodes: nodes}.Start(g)
}
