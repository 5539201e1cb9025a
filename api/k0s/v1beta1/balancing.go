package v1beta1

import (
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BalancerType names the program that k0s would balance with.
type BalancerType string

// The balancer types.
const (
	BalancerEnvoyProxy BalancerType = "EnvoyProxy"
	BalancerTraefik    BalancerType = "Traefik"
	BalancerKeepalived BalancerType = "Keepalived"
)

// NodeLocalLoadBalancing configures each worker's balancer over the
// controllers. It is built in and always on, so only its port has an effect.
type NodeLocalLoadBalancing struct {
	Enabled bool `json:"enabled,omitempty"`
	// Type says which of the two sections below holds the port.
	Type       BalancerType      `json:"type,omitempty"`
	EnvoyProxy NodeLocalBalancer `json:"envoyProxy,omitzero"`
	Traefik    NodeLocalBalancer `json:"traefik,omitzero"`
}

// NodeLocalBalancer holds the settings of one type of node-local balancer.
type NodeLocalBalancer struct {
	Image                      Image      `json:"image,omitzero"`
	ImagePullPolicy            PullPolicy `json:"imagePullPolicy,omitempty"`
	APIServerBindPort          int        `json:"apiServerBindPort,omitempty"`
	KonnectivityServerBindPort int        `json:"konnectivityServerBindPort,omitempty"`
}

// APIServerBindPort returns the loopback port on which workers reach the API.
func (n NodeLocalLoadBalancing) APIServerBindPort() int {
	if n.Type == BalancerTraefik {
		return n.Traefik.APIServerBindPort
	}
	return n.EnvoyProxy.APIServerBindPort
}

// ControlPlaneLoadBalancing configures virtual IPs shared by the controllers.
type ControlPlaneLoadBalancing struct {
	Enabled    bool         `json:"enabled,omitempty"`
	Type       BalancerType `json:"type,omitempty"`
	Keepalived Keepalived   `json:"keepalived,omitzero"`
}

// Keepalived holds the virtual IPs and how their traffic is spread.
type Keepalived struct {
	VRRPInstances          []VRRPInstance  `json:"vrrpInstances,omitempty"`
	VirtualServers         []VirtualServer `json:"virtualServers,omitempty"`
	UserSpaceProxyBindPort int             `json:"userSpaceProxyBindPort,omitempty"`
	DisableLoadBalancer    bool            `json:"disableLoadBalancer,omitempty"`
	ConfigTemplateVRRP     string          `json:"configTemplateVRRP,omitempty"`
	ConfigTemplateVS       string          `json:"configTemplateVS,omitempty"`
}

// VRRPInstance is a set of virtual IPs that move between controllers together.
type VRRPInstance struct {
	// VirtualIPs are addresses with a prefix length.
	VirtualIPs []string `json:"virtualIPs"`
	AuthPass   string   `json:"authPass"`
	// Interface is a name or a MAC address. Empty lets the daemon choose.
	Interface             string   `json:"interface,omitempty"`
	VirtualRouterID       int      `json:"virtualRouterID,omitempty"`
	AdvertIntervalSeconds int      `json:"advertIntervalSeconds,omitempty"`
	UnicastPeers          []string `json:"unicastPeers,omitempty"`
	UnicastSourceIP       string   `json:"unicastSourceIP,omitempty"`
	AddressLabel          uint32   `json:"addressLabel,omitempty"`
}

// VirtualServer spreads the traffic of one virtual IP with IPVS.
type VirtualServer struct {
	IPAddress                 string          `json:"ipAddress"`
	DelayLoop                 metav1.Duration `json:"delayLoop,omitzero"`
	LBAlgo                    string          `json:"lbAlgo,omitempty"`
	LBKind                    string          `json:"lbKind,omitempty"`
	PersistenceTimeoutSeconds int             `json:"persistenceTimeoutSeconds,omitempty"`
}

// Instances returns the sets of virtual IPs that are in use.
func (b ControlPlaneLoadBalancing) Instances() []VRRPInstance {
	if !b.Enabled {
		return nil
	}
	return b.Keepalived.VRRPInstances
}

// Addresses returns the virtual IPs in use, those of the virtual servers first.
func (b ControlPlaneLoadBalancing) Addresses() []string {
	if !b.Enabled {
		return nil
	}
	var addresses []string
	for _, server := range b.Keepalived.VirtualServers {
		addresses = append(addresses, server.IPAddress)
	}
	for _, instance := range b.Keepalived.VRRPInstances {
		for _, prefix := range instance.Prefixes() {
			if !slices.Contains(addresses, prefix.Addr().String()) {
				addresses = append(addresses, prefix.Addr().String())
			}
		}
	}
	return addresses
}

// Prefixes parses VirtualIPs, and leaves out what is invalid.
func (i VRRPInstance) Prefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range i.VirtualIPs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}
