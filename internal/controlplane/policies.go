package controlplane

import (
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/netpolicy/compile"
	"atoll.dev/atoll/internal/supervise"
)

// leadPolicies leaves NetworkPolicies to the user's network plugin, if there is one.
func (p *Plane) leadPolicies(g *supervise.Group, nodes *kubewatch.Cache[*corev1.Node]) {
	network := p.spec.Network
	if network.Provider != v1beta1.ProviderKubeRouter || p.Disabled.Has(component.NetworkProvider) {
		return
	}
	leader := compile.Leader{Client: p.client, Nodes: nodes, PodRanges: network.PodPrefixes()}
	if !p.Disabled.Has(component.CoreDNS) {
		leader.DNS = network.DNSServiceIP()
	}
	leader.Start(g)
}
