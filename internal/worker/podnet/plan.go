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

const (
	// SegmentAnnotation holds a node's address with the length of its segment, as in 192.0.2.4/24.
	SegmentAnnotation = "atoll.dev/address"
	// SecondSegmentAnnotation holds the same for the other family, if the cluster and the node have one.
	SecondSegmentAnnotation = "atoll.dev/second-address"
)

const (
	vxlanPort = 4789
	// Flannel and Calico use 1 and 4096 on hosts that may have run them before.
	vxlanID                            = 167
	vxlanOverhead, vxlanOverheadInIPv6 = 50, 70
)

// Peer is another node's share of one pod range.
type Peer struct {
	// Address is where the overlay reaches the node.
	Address netip.Addr
	Pods    netip.Prefix
	// Gateway is the node's address in the family of Pods. It is set if no router lies between the two nodes.
	Gateway netip.Addr
	// Overlay is the node's address in the overlay, from which its hardware address there follows.
	Overlay netip.Addr
}

// Peers returns how to reach the pods of every node but self. own and cluster have the primary
// family first: the node's addresses with their segments, and the pod ranges.
func Peers(self string, own []netip.Prefix, nodes []*corev1.Node, cluster []netip.Prefix) []Peer {
	var peers []Peer
	primary := kubewatch.PodRanges(nodes, cluster[0])
	for family, annotation := range []string{SegmentAnnotation, SecondSegmentAnnotation}[:len(cluster)] {
		ranges := kubewatch.PodRanges(nodes, cluster[family])
		for _, node := range nodes {
			theirs, ok := segmentOf(node, SegmentAnnotation, cluster[0])
			if !ok || node.Name == self || theirs.Addr() == own[0].Addr() || !primary[node.Name].IsValid() || !ranges[node.Name].IsValid() {
				continue
			}
			peer := Peer{Address: theirs.Addr(), Pods: ranges[node.Name], Overlay: primary[node.Name].Addr()}
			// Both must agree, so that the answer comes back the way the question went.
			if theirs, ok = segmentOf(node, annotation, cluster[family]); ok && family < len(own) && theirs.Addr() != own[family].Addr() &&
				own[family].Contains(theirs.Addr()) && theirs.Contains(own[family].Addr()) {
				peer.Gateway = theirs.Addr()
			}
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Compare(a.Pods.String(), b.Pods.String()) })
	return peers
}

// segmentOf reads what a node says of itself, and fails unless a host could have that address beside the pod range.
func segmentOf(node *corev1.Node, annotation string, pods netip.Prefix) (netip.Prefix, bool) {
	segment, err := netip.ParsePrefix(node.Annotations[annotation])
	addr := segment.Addr()
	return segment, err == nil && addr.Is6() == pods.Addr().Is6() && !addr.Is4In6() && addr.IsGlobalUnicast() && !pods.Contains(addr)
}

// PodMTU leaves room for VXLAN even while no peer needs it: a running pod's MTU cannot change.
func PodMTU(interfaceMTU int, node netip.Addr) int {
	if node.Is6() {
		return interfaceMTU - vxlanOverheadInIPv6
	}
	return interfaceMTU - vxlanOverhead
}

// mac derives a link's hardware address from its IP address, so that nodes need not exchange them.
func mac(addr netip.Addr) net.HardwareAddr {
	// Nodes' ranges differ within sixteen bits in a row, so folding them to 32 keeps them apart.
	hardware := net.HardwareAddr{0x02, vxlanID, 0, 0, 0, 0}
	for i, b := range addr.AsSlice() {
		hardware[2+i%4] ^= b
	}
	return hardware
}
