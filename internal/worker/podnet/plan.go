// Package podnet connects a node's pods to all others: a bridge on each node, direct
// routes between nodes on one segment, and VXLAN between the rest.
package podnet

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/kubewatch"
)

// SegmentAnnotation holds a node's address with the length of its segment, as in 192.0.2.4/24.
const SegmentAnnotation = "atoll.dev/address"

const (
	vxlanPort = 4789
	// Flannel and Calico use 1 and 4096 on hosts that may have run them before.
	vxlanID       = 167
	vxlanOverhead = 50
)

// Peer is another node.
type Peer struct {
	Address netip.Addr
	Pods    netip.Prefix
	// Direct says that no router lies between the two nodes.
	Direct bool
}

// Peers returns how to reach the pods of every node but self, whose address and segment are own.
func Peers(self string, own netip.Prefix, nodes []*corev1.Node, cluster netip.Prefix) []Peer {
	ranges := kubewatch.PodRanges(nodes, cluster)
	var peers []Peer
	for _, node := range nodes {
		pods, hasRange := ranges[node.Name]
		theirs, err := netip.ParsePrefix(node.Annotations[SegmentAnnotation])
		if node.Name == self || !hasRange || err != nil || !theirs.Addr().Is4() || !theirs.Addr().IsGlobalUnicast() ||
			theirs.Addr() == own.Addr() || cluster.Contains(theirs.Addr()) {
			continue
		}
		// Both must agree, so that the answer comes back the way the question went.
		direct := own.Contains(theirs.Addr()) && theirs.Contains(own.Addr())
		peers = append(peers, Peer{Address: theirs.Addr(), Pods: pods, Direct: direct})
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Compare(a.Pods.String(), b.Pods.String()) })
	return peers
}

// PodMTU leaves room for VXLAN even while no peer needs it: a running pod's MTU cannot change.
func PodMTU(interfaceMTU int) int { return interfaceMTU - vxlanOverhead }

// mac derives a link's hardware address from its IP address, so that nodes need not exchange them.
func mac(addr netip.Addr) net.HardwareAddr {
	ip := addr.As4()
	return net.HardwareAddr{0x02, vxlanID, ip[0], ip[1], ip[2], ip[3]}
}
