package v1beta1

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Provider names what connects pods.
type Provider string

// The network providers.
const (
	// ProviderKubeRouter is atoll's built-in pod network.
	ProviderKubeRouter Provider = "kuberouter"
	// ProviderCustom leaves the pod network to a CNI plugin that the user installs.
	ProviderCustom Provider = "custom"
	// ProviderCalico is refused.
	ProviderCalico Provider = "calico"
)

// AddressFamily is a version of IP.
type AddressFamily string

// The address families.
const (
	IPv4 AddressFamily = "IPv4"
	IPv6 AddressFamily = "IPv6"
)

// Network configures pod and service networking.
type Network struct {
	// Provider is the built-in pod network, or `custom` for a CNI plugin of your own. The value `calico` is refused.
	Provider Provider `json:"provider,omitempty"`
	// PodCIDR is the range of pods. Each node takes a /24, or the controller manager's `node-cidr-mask-size`.
	PodCIDR string `json:"podCIDR,omitempty"`
	// ServiceCIDR is the range of Services, a /29 or larger. The API is its first address and DNS its tenth (second in a
	// /29).
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// ClusterDomain is the DNS suffix of Services.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// PrimaryAddressFamily is the family that comes first in a dual stack. Empty means that of `api.externalAddress` or
	// `api.address`, or else IPv4.
	PrimaryAddressFamily AddressFamily `json:"primaryAddressFamily,omitempty"`
	DualStack            DualStack     `json:"dualStack,omitzero"`
	KubeRouter           KubeRouter    `json:"kuberouter,omitzero"`
	Calico               Calico        `json:"calico,omitzero"`
	KubeProxy            KubeProxy     `json:"kubeProxy,omitzero"`
	// CoreDNS configures the cluster's DNS.
	CoreDNS                   Patchable                 `json:"coreDNS,omitzero"`
	NodeLocalLoadBalancing    NodeLocalLoadBalancing    `json:"nodeLocalLoadBalancing,omitzero"`
	ControlPlaneLoadBalancing ControlPlaneLoadBalancing `json:"controlPlaneLoadBalancing,omitzero"`
	LoadBalancer              LoadBalancer              `json:"loadBalancer,omitzero"`
}

// DualStack adds IPv6 ranges to the IPv4 ones.
type DualStack struct {
	// Enabled gives pods and Services both families.
	Enabled bool `json:"enabled,omitempty"`
	// IPv6PodCIDR is the IPv6 range of pods.
	IPv6PodCIDR string `json:"IPv6podCIDR,omitempty"`
	// IPv6ServiceCIDR is the IPv6 range of Services.
	IPv6ServiceCIDR string `json:"IPv6serviceCIDR,omitempty"`
}

// Hairpin says whether a pod can reach itself through a Service.
type Hairpin string

// The hairpin modes.
const (
	HairpinEnabled  Hairpin = "Enabled"
	HairpinAllowed  Hairpin = "Allowed"
	HairpinDisabled Hairpin = "Disabled"
)

// KubeRouter configures the built-in pod network.
type KubeRouter struct {
	// AutoMTU derives the pods' MTU from the host.
	//
	// After Parse it is true exactly when MTU is zero.
	AutoMTU bool `json:"autoMTU"`
	// MTU is the pods' MTU, from 576 to 65535. It applies unless the file also says `autoMTU: true`.
	MTU int `json:"mtu,omitempty"`
	// Hairpin says whether a pod can reach itself through a Service. It takes precedence over `hairpinMode`.
	Hairpin Hairpin `json:"hairpin,omitempty"`
	// HairpinMode is the old way to ask for what is now the default.
	HairpinMode bool `json:"hairpinMode,omitempty"`

	// PeerRouterIPs is refused: BGP peering is not built in.
	PeerRouterIPs string `json:"peerRouterIPs,omitempty"`
	// PeerRouterASNs is refused: BGP peering is not built in.
	PeerRouterASNs string `json:"peerRouterASNs,omitempty"`

	// MetricsPort has no effect: the pod network is built in.
	MetricsPort int `json:"metricsPort,omitempty"`
	// IPMasq has no effect: traffic that leaves the cluster is always masqueraded.
	IPMasq bool `json:"ipMasq,omitempty"`
	// Patches has no effect: the pod network is built in.
	Patches []Patch `json:"patches,omitempty"`
	// Args has no effect: the pod network is built in.
	Args `json:",inline"`
}

// EffectiveHairpin returns the mode in force. Hairpin wins over HairpinMode.
func (k KubeRouter) EffectiveHairpin() Hairpin { return cmp.Or(k.Hairpin, HairpinEnabled) }

// Calico has no effect. It is read because files written for k0s carry it.
type Calico struct {
	// Mode is Calico's backend.
	Mode string `json:"mode,omitempty" enum:"vxlan,bird,ipip"`
	// Overlay says when Calico encapsulates.
	Overlay string `json:"overlay,omitempty" enum:"Always,CrossSubnet,Never"`
	// VXLANPort is the UDP port of VXLAN.
	VXLANPort int `json:"vxlanPort,omitempty"`
	// VXLANVNI is the network identifier of VXLAN.
	VXLANVNI int `json:"vxlanVNI,omitempty"`
	// MTU is the pods' MTU.
	MTU int `json:"mtu,omitempty"`
	// WireGuard asks for encryption between nodes.
	WireGuard bool `json:"wireguard,omitempty"`
	// IPAutodetectionMethod says how Calico finds a node's IPv4 address.
	IPAutodetectionMethod string `json:"ipAutodetectionMethod,omitempty"`
	// IPv6AutodetectionMethod says how Calico finds a node's IPv6 address.
	IPv6AutodetectionMethod string `json:"ipV6AutodetectionMethod,omitempty"`
	// EnvVars are variables for Calico's agent.
	EnvVars map[string]string `json:"envVars,omitempty"`
	// FlexVolumeDriverPath is the directory of Calico's volume driver.
	FlexVolumeDriverPath string `json:"flexVolumeDriverPath,omitempty"`
	// Patches are changes to Calico's objects.
	Patches []Patch `json:"patches,omitempty"`
}

// ProxyMode names the kernel facility that kube-proxy programs.
type ProxyMode string

// The kube-proxy modes.
const (
	ProxyNFTables ProxyMode = "nftables"
	ProxyIPTables ProxyMode = "iptables"
	ProxyIPVS     ProxyMode = "ipvs"
)

// KubeProxy configures the Service proxy.
type KubeProxy struct {
	// Disabled runs no Service proxy.
	Disabled bool `json:"disabled,omitempty"`
	// Mode is the kernel facility to use, which the section of that name tunes. Empty means `nftables`, or `iptables` on
	// an old kernel. The value `userspace` is refused.
	Mode ProxyMode `json:"mode,omitempty"`
	// MetricsBindAddress is the IP address, with an optional port, that serves metrics.
	MetricsBindAddress string `json:"metricsBindAddress,omitempty"`
	// HealthzBindAddress is the IP address, with an optional port, that serves the health check.
	HealthzBindAddress string `json:"healthzBindAddress,omitempty"`
	// NodePortAddresses limits node ports to some addresses: ranges, `primary`, `localhost` or `all`.
	NodePortAddresses []string          `json:"nodePortAddresses,omitempty"`
	IPTables          KubeProxyIPTables `json:"iptables,omitzero"`
	NFTables          KubeProxyNFTables `json:"nftables,omitzero"`
	IPVS              KubeProxyIPVS     `json:"ipvs,omitzero"`
	// Patches has no effect: kube-proxy runs on the hosts.
	Patches []Patch `json:"patches,omitempty"`
	// Args are additions to kube-proxy's command line, of which it heeds only the logging flags, `hostname-override` and
	// `config`.
	Args `json:",inline"`
}

// KubeProxyIPTables tunes mode iptables. Zero values mean kube-proxy's defaults.
type KubeProxyIPTables struct {
	// MasqueradeBit is the bit, from 0 to 31, that marks packets for masquerading.
	MasqueradeBit *int32 `json:"masqueradeBit,omitempty"`
	// MasqueradeAll masquerades all traffic to a Service's cluster IP.
	MasqueradeAll bool `json:"masqueradeAll,omitempty"`
	// LocalhostNodePorts serves node ports on loopback addresses too.
	LocalhostNodePorts *bool `json:"localhostNodePorts,omitempty"`
	// SyncPeriod is the interval of periodic syncs and clean-ups.
	SyncPeriod metav1.Duration `json:"syncPeriod,omitzero"`
	// MinSyncPeriod is the shortest time between two syncs, at most `syncPeriod`.
	MinSyncPeriod metav1.Duration `json:"minSyncPeriod,omitzero"`
}

// KubeProxyNFTables tunes mode nftables. Zero values mean kube-proxy's defaults.
type KubeProxyNFTables struct {
	// MasqueradeBit is the bit, from 0 to 31, that marks packets for masquerading.
	MasqueradeBit *int32 `json:"masqueradeBit,omitempty"`
	// MasqueradeAll masquerades all traffic to a Service's cluster IP.
	MasqueradeAll bool `json:"masqueradeAll,omitempty"`
	// SyncPeriod is the interval of periodic syncs and clean-ups.
	SyncPeriod metav1.Duration `json:"syncPeriod,omitzero"`
	// MinSyncPeriod is the shortest time between two syncs, at most `syncPeriod`.
	MinSyncPeriod metav1.Duration `json:"minSyncPeriod,omitzero"`
}

// KubeProxyIPVS tunes mode ipvs. Zero values mean kube-proxy's defaults.
type KubeProxyIPVS struct {
	// Scheduler is the IPVS algorithm that picks an endpoint, such as `rr`.
	Scheduler string `json:"scheduler,omitempty"`
	// ExcludeCIDRs are ranges whose IPVS rules kube-proxy leaves alone.
	ExcludeCIDRs []string `json:"excludeCIDRs,omitempty"`
	// StrictARP keeps nodes from answering ARP for the addresses of Services. `loadBalancer` needs it in this mode.
	StrictARP bool `json:"strictARP,omitempty"`
	// SyncPeriod is the interval of periodic syncs and clean-ups.
	SyncPeriod metav1.Duration `json:"syncPeriod,omitzero"`
	// MinSyncPeriod is the shortest time between two syncs, at most `syncPeriod`.
	MinSyncPeriod metav1.Duration `json:"minSyncPeriod,omitzero"`
	// TCPTimeout is how long an idle TCP session is kept.
	TCPTimeout metav1.Duration `json:"tcpTimeout,omitzero"`
	// TCPFinTimeout is how long a TCP session is kept after a FIN.
	TCPFinTimeout metav1.Duration `json:"tcpFinTimeout,omitzero"`
	// UDPTimeout is how long an idle UDP session is kept.
	UDPTimeout metav1.Duration `json:"udpTimeout,omitzero"`
}
