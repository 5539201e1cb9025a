// Package netnames names what a node adds to the host's network, so that the
// code that makes these things and the code that removes them cannot disagree.
package netnames

const (
	// Bridge joins the pods of one node.
	Bridge = "atoll0"
	// VXLAN carries pod traffic to nodes on other segments.
	VXLAN = "atoll-vxlan"
	// RouteProtocol marks the routes that atoll owns. No routing daemon is registered under this number.
	RouteProtocol = 167
	// Network is the CNI network's name.
	Network = "atoll"

	// Table is atoll's own nftables table.
	Table = "atoll"
	// PolicyTable enforces NetworkPolicies.
	PolicyTable = "atoll-policy"
	// KubeProxyTable is written by kube-proxy in nftables mode.
	KubeProxyTable = "kube-proxy"
	// HostPortTable is written by the portmap plugin, which other runtimes on the host may also use.
	HostPortTable = "cni_hostport"
)
