// Package netpolicy is what the leader tells one node about NetworkPolicies. Package compile
// works it out, and package enforce turns it into nftables rules.
package netpolicy

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Feed is empty while the cluster has no policy.
type Feed struct {
	// Namespaces are those that have a policy, in order.
	Namespaces []string `json:"namespaces,omitempty"`
	// Pending says that the leader has yet to read the pods. Nothing but Namespaces is set.
	Pending bool `json:"pending,omitempty"`
	// Ranges are the node's own pod ranges.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Pods are all on the node's pod network, also those that have no address yet.
	Pods []Pod `json:"pods,omitempty"`
	// Policies holds those that select one of Pods, by namespace/name.
	Policies map[string]Policy `json:"policies,omitempty"`
	// Groups holds the members of each group that a rule names. The port is 0 unless the group is one
	// of listeners. Members within Ranges do not count, as the node knows better which pod has those.
	Groups map[string][]netip.AddrPort `json:"groups,omitempty"`
}

// Active reports whether the cluster has any policy.
func (f Feed) Active() bool { return len(f.Namespaces) > 0 }

// Guards reports whether a namespace has any policy.
func (f Feed) Guards(namespace string) bool {
	_, found := slices.BinarySearch(f.Namespaces, namespace)
	return found
}

// Ref names a pod as the container runtime knows it.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// Pod is one of the node's own.
type Pod struct {
	Ref
	// Ingress and Egress name the policies that isolate it. With none, that direction is open.
	Ingress []string `json:"ingress,omitempty"`
	Egress  []string `json:"egress,omitempty"`
	// Groups are those of the feed that it is in.
	Groups []Membership `json:"groups,omitempty"`
	// Known are the addresses by which rules on other nodes know it.
	Known []netip.Addr `json:"known,omitempty"`
}

// Membership puts a pod, or one of its ports, in a group.
type Membership struct {
	Group string `json:"group"`
	Port  uint16 `json:"port,omitempty"`
}

// Policy allows what any of its rules does.
type Policy struct {
	Ingress []Rule `json:"ingress,omitempty"`
	Egress  []Rule `json:"egress,omitempty"`
	// DNS lists the protocols in which it allows queries to the node's DNS server.
	DNS []corev1.Protocol `json:"dns,omitempty"`
}

// Rule matches a connection that meets all the conditions that are set.
type Rule struct {
	// Peers is a group that holds the other end.
	Peers string `json:"peers,omitempty"`
	// Blocks do not overlap, and one of them holds the other end.
	Blocks   []netip.Prefix  `json:"blocks,omitempty"`
	Protocol corev1.Protocol `json:"protocol,omitempty"`
	// Ports do not overlap, and one of them holds the destination port.
	Ports []PortRange `json:"ports,omitempty"`
	// Listeners is a group that holds the destination's address and port, which is how named ports work.
	Listeners string `json:"listeners,omitempty"`
}

// PortRange includes both ends.
type PortRange struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}
