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
	Provider                  Provider                  `json:"provider,omitempty"`
	PodCIDR                   string                    `json:"podCIDR,omitempty"`
	ServiceCIDR               string                    `json:"serviceCIDR,omitempty"`
	ClusterDomain             string                    `json:"clusterDomain,omitempty"`
	PrimaryAddressFamily      AddressFamily             `json:"primaryAddressFamily,omitempty"`
	DualStack                 DualStack                 `json:"dualStack,omitzero"`
	KubeRouter                KubeRouter                `json:"kuberouter,omitzero"`
	Calico                    Calico                    `json:"calico,omitzero"`
	KubeProxy                 KubeProxy                 `json:"kubeProxy,omitzero"`
	CoreDNS                   Patchable                 `json:"coreDNS,omitzero"`
	NodeLocalLoadBalancing    NodeLocalLoadBalancing    `json:"nodeLocalLoadBalancing,omitzero"`
	ControlPlaneLoadBalancing ControlPlaneLoadBalancing `json:"controlPlaneLoadBalancing,omitzero"`
	LoadBalancer              LoadBalancer              `json:"loadBalancer,omitzero"`
}

// DualStack adds IPv6 ranges to the IPv4 ones.
type DualStack struct {
	Enabled         bool   `json:"enabled,omitempty"`
	IPv6PodCIDR     string `json:"IPv6podCIDR,omitempty"`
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
	// AutoMTU derives the pods' MTU from the host. After Parse it is true
	// exactly when MTU is zero.
	AutoMTU bool    `json:"autoMTU"`
	MTU     int     `json:"mtu,omitempty"`
	Hairpin Hairpin `json:"hairpin,omitempty"`
	// HairpinMode is the old way to ask for what is now the default.
	HairpinMode bool `json:"hairpinMode,omitempty"`

	// BGP peering is refused.
	PeerRouterIPs  string `json:"peerRouterIPs,omitempty"`
	PeerRouterASNs string `json:"peerRouterASNs,omitempty"`

	// The rest has no effect: no kube-router program runs.
	MetricsPort int     `json:"metricsPort,omitempty"`
	IPMasq      bool    `json:"ipMasq,omitempty"`
	Patches     []Patch `json:"patches,omitempty"`
	Args        `json:",inline"`
}

// EffectiveHairpin returns the mode in force. Hairpin wins over HairpinMode.
func (k KubeRouter) EffectiveHairpin() Hairpin { return cmp.Or(k.Hairpin, HairpinEnabled) }

// Calico has no effect. It is read because files written for k0s carry it.
type Calico struct {
	Mode                    string            `json:"mode,omitempty"`
	Overlay                 string            `json:"overlay,omitempty"`
	VXLANPort               int               `json:"vxlanPort,omitempty"`
	VXLANVNI                int               `json:"vxlanVNI,omitempty"`
	MTU                     int               `json:"mtu,omitempty"`
	WireGuard               bool              `json:"wireguard,omitempty"`
	IPAutodetectionMethod   string            `json:"ipAutodetectionMethod,omitempty"`
	IPv6AutodetectionMethod string            `json:"ipV6AutodetectionMethod,omitempty"`
	EnvVars                 map[string]string `json:"envVars,omitempty"`
	FlexVolumeDriverPath    string            `json:"flexVolumeDriverPath,omitempty"`
	Patches                 []Patch           `json:"patches,omitempty"`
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
	Disabled bool `json:"disabled,omitempty"`
	// Mode is empty for nftables, or iptables where the kernel is too old.
	Mode ProxyMode `json:"mode,omitempty"`
	// The bind addresses are an IP address with an optional port.
	MetricsBindAddress string            `json:"metricsBindAddress,omitempty"`
	HealthzBindAddress string            `json:"healthzBindAddress,omitempty"`
	NodePortAddresses  []string          `json:"nodePortAddresses,omitempty"`
	IPTables           KubeProxyIPTables `json:"iptables,omitzero"`
	NFTables           KubeProxyNFTables `json:"nftables,omitzero"`
	IPVS               KubeProxyIPVS     `json:"ipvs,omitzero"`
	// Patches have no effect: kube-proxy is no DaemonSet here.
	Patches []Patch `json:"patches,omitempty"`
	Args    `json:",inline"`
}

// KubeProxyIPTables tunes mode iptables. Zero values mean kube-proxy's defaults.
type KubeProxyIPTables struct {
	MasqueradeBit      *int32          `json:"masqueradeBit,omitempty"`
	MasqueradeAll      bool            `json:"masqueradeAll,omitempty"`
	LocalhostNodePorts *bool           `json:"localhostNodePorts,omitempty"`
	SyncPeriod         metav1.Duration `json:"syncPeriod,omitzero"`
	MinSyncPeriod      metav1.Duration `json:"minSyncPeriod,omitzero"`
}

// KubeProxyNFTables tunes mode nftables. Zero values mean kube-proxy's defaults.
type KubeProxyNFTables struct {
	MasqueradeBit *int32          `json:"masqueradeBit,omitempty"`
	MasqueradeAll bool            `json:"masqueradeAll,omitempty"`
	SyncPeriod    metav1.Duration `json:"syncPeriod,omitzero"`
	MinSyncPeriod metav1.Duration `json:"minSyncPeriod,omitzero"`
}

// KubeProxyIPVS tunes mode ipvs. Zero values mean kube-proxy's defaults.
type KubeProxyIPVS struct {
	Scheduler     string          `json:"scheduler,omitempty"`
	ExcludeCIDRs  []string        `json:"excludeCIDRs,omitempty"`
	StrictARP     bool            `json:"strictARP,omitempty"`
	SyncPeriod    metav1.Duration `json:"syncPeriod,omitzero"`
	MinSyncPeriod metav1.Duration `json:"minSyncPeriod,omitzero"`
	TCPTimeout    metav1.Duration `json:"tcpTimeout,omitzero"`
	TCPFinTimeout metav1.Duration `json:"tcpFinTimeout,omitzero"`
	UDPTimeout    metav1.Duration `json:"udpTimeout,omitzero"`
}
