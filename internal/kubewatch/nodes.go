package kubewatch

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/supervise"
)

// Nodes mirrors all Nodes. Of their status it keeps the addresses, so heartbeats wake nobody.
func Nodes(g *supervise.Group, client kubernetes.Interface) *Cache[*corev1.Node] {
	return Start(g, Source[*corev1.Node]{
		Client: client.CoreV1().RESTClient(), Resource: "nodes", Example: &corev1.Node{},
		Trim: func(n *corev1.Node) { n.Status = corev1.NodeStatus{Addresses: n.Status.Addresses} },
		Same: func(a, b *corev1.Node) bool {
			return a.UID == b.UID && a.Spec.PodCIDR == b.Spec.PodCIDR && slices.Equal(a.Spec.PodCIDRs, b.Spec.PodCIDRs) &&
				slices.Equal(a.Status.Addresses, b.Status.Addresses) &&
				maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
		},
	})
}

// PodRanges returns each node's share of one of the cluster's pod ranges, by node name.
// A kubelet may register with any range it likes, so one that lies outside the
// cluster's, or overlaps an older node's, is left out.
func PodRanges(nodes []*corev1.Node, cluster netip.Prefix) map[string]netip.Prefix {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	ranges := map[string]netip.Prefix{}
	var taken []netip.Prefix
	for _, node := range nodes {
		for _, text := range append([]string{node.Spec.PodCIDR}, node.Spec.PodCIDRs...) {
			prefix, err := netip.ParsePrefix(text)
			if err == nil && cluster.Contains(prefix.Addr()) && prefix.Bits() >= cluster.Bits() && !slices.ContainsFunc(taken, prefix.Overlaps) {
				ranges[node.Name], taken = prefix.Masked(), append(taken, prefix)
				break
			}
		}
	}
	return ranges
}
