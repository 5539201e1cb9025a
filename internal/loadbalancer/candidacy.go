package loadbalancer

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// Candidacy follows which addresses one node could serve.
type Candidacy struct {
	services  *kubewatch.Cache[*corev1.Service]
	endpoints *kubewatch.Cache[*discoveryv1.EndpointSlice]
}

// Watch pulls changed whenever the node's addresses may have changed, until the group stops.
func Watch(g *supervise.Group, client kubernetes.Interface, node string, changed supervise.Trigger) Candidacy {
	c := Candidacy{
		kubewatch.Start(g, kubewatch.Source[*corev1.Service]{
			Client: client.CoreV1().RESTClient(), Resource: "services", Fields: "spec.type=LoadBalancer", Example: &corev1.Service{},
		}),
		kubewatch.Start(g, kubewatch.Source[*discoveryv1.EndpointSlice]{
			Client: client.DiscoveryV1().RESTClient(), Resource: "endpointslices", Labels: "!" + corev1.IsHeadlessService, Example: &discoveryv1.EndpointSlice{},
			Trim: func(s *discoveryv1.EndpointSlice) { s.Endpoints, s.Ports = readyOn(s, node), nil },
			Same: func(a, b *discoveryv1.EndpointSlice) bool { return (len(a.Endpoints) > 0) == (len(b.Endpoints) > 0) },
		}),
	}
	c.services.Notify(g, changed)
	c.endpoints.Notify(g, changed)
	return c
}

func readyOn(slice *discoveryv1.EndpointSlice, node string) (ready []discoveryv1.Endpoint) {
	for _, e := range slice.Endpoints {
		if e.NodeName != nil && *e.NodeName == node && (e.Conditions.Ready == nil || *e.Conditions.Ready) {
			ready = append(ready, e)
		}
	}
	return ready
}

// Synced reports whether Addresses can tell.
func (c Candidacy) Synced() bool { return c.services.Synced() && c.endpoints.Synced() }

// Addresses returns them in order. node is nil if the cluster does not have it.
func (c Candidacy) Addresses(node *corev1.Node) []netip.Addr {
	return servable(node, c.services.List(), c.endpoints.List())
}

func servable(node *corev1.Node, services []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) (addresses []netip.Addr) {
	if node == nil {
		return nil
	}
	if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; excluded {
		return nil
	}
	for _, service := range services {
		if !isServed(service) || !isMarked(service) {
			continue
		}
		for _, addr := range addressesOf(service) {
			serves := func(s *discoveryv1.EndpointSlice) bool {
				return s.Namespace == service.Namespace && s.Labels[discoveryv1.LabelServiceName] == service.Name &&
					string(s.AddressType) == string(familyOf(addr)) && len(readyOn(s, node.Name)) > 0
			}
			if service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || slices.ContainsFunc(endpoints, serves) {
				addresses = append(addresses, addr)
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// Place sorts addresses by the index of the interface on their segment, and leaves out those that are on none or not in the pool.
func Place(addresses []netip.Addr, network address.Network, pool v1beta1.Pool) (placed map[int][]netip.Addr, err error) {
	placed = map[int][]netip.Addr{}
	for _, addr := range addresses {
		onSegment := slices.IndexFunc(network.Addresses, func(l address.Local) bool {
			hosts, ok := hostsOf(l.Prefix)
			return ok && l.Usable() && hosts.Contains(addr)
		})
		if own := slices.IndexFunc(network.Addresses, func(l address.Local) bool { return l.Usable() && l.Prefix.Addr() == addr }); own >= 0 {
			err = errors.Join(err, fmt.Errorf("%s, which a Service has, is on this host's %s; free that address, or take it out of %s", addr, network.Addresses[own].Interface, poolSetting))
		} else if onSegment >= 0 && pool.Contains(addr) {
			index := network.Addresses[onSegment].Index
			placed[index] = append(placed[index], addr)
		}
	}
	return placed, err
}
