// Package loadbalancer gives Services of type LoadBalancer addresses out of a pool, and tells each node which it may announce.
package loadbalancer

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/address"
)

const (
	// Class is the loadBalancerClass that is served, beside none.
	Class = "atoll.dev/pool"
	// SegmentsAnnotation is where a node lists those of its segments that have addresses of the pool.
	SegmentsAnnotation = "atoll.dev/load-balancer-segments"
	// condition marks a Service whose status is ours, and says why it lacks an address.
	condition = "atoll.dev/AddressAssigned"
)

func isServed(service *corev1.Service) bool {
	class := service.Spec.LoadBalancerClass
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && (class == nil || *class == Class)
}

func isMarked(service *corev1.Service) bool {
	return meta.FindStatusCondition(service.Status.Conditions, condition) != nil
}

func addressesOf(service *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if addr, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

func keyOf(service *corev1.Service) string { return service.Namespace + "/" + service.Name }

// hostsOf returns a segment without its network and broadcast addresses.
func hostsOf(segment netip.Prefix) (hosts v1beta1.Span, ok bool) {
	hosts = v1beta1.SpanOf(segment)
	if hosts.First = hosts.First.Next(); hosts.Last.Is4() {
		hosts.Last = hosts.Last.Prev()
	}
	return hosts, segment.IsValid() && segment.Bits() < segment.Addr().BitLen()-1
}

// Segments returns the value of SegmentsAnnotation. It shows the host's own address only if that is in the pool.
func Segments(network address.Network, pool v1beta1.Pool) string {
	var segments []string
	for _, local := range network.Addresses {
		if !local.Usable() || !pool.Overlaps(v1beta1.SpanOf(local.Prefix)) {
			continue
		}
		if !pool.Contains(local.Prefix.Addr()) {
			local.Prefix = local.Prefix.Masked()
		}
		segments = append(segments, local.Prefix.String())
	}
	slices.Sort(segments)
	return strings.Join(slices.Compact(segments), ",")
}

func segmentsOf(node *corev1.Node) (segments []netip.Prefix) {
	for text := range strings.SplitSeq(node.Annotations[SegmentsAnnotation], ",") {
		if segment, err := netip.ParsePrefix(text); err == nil {
			segments = append(segments, segment)
		}
	}
	return segments
}
