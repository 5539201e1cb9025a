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
	// Enabled changes nothing, as the balancer is always on, but cannot be combined with `api.externalAddress`.
	Enabled bool `json:"enabled,omitempty"`
	// Type says which section holds the port. Empty means `EnvoyProxy`.
	Type BalancerType `json:"type,omitempty" enum:"EnvoyProxy,Traefik"`
	// EnvoyProxy holds the port unless `type` is `Traefik`.
	EnvoyProxy NodeLocalBalancer `json:"envoyProxy,omitzero"`
	// Traefik holds the port if `type` is `Traefik`.
	Traefik NodeLocalBalancer `json:"traefik,omitzero"`
}

// NodeLocalBalancer holds the settings of one type of node-local balancer.
type NodeLocalBalancer struct {
	// Image has no effect: the balancer is built in.
	Image Image `json:"image,omitzero"`
	// ImagePullPolicy has no effect: the balancer is built in.
	ImagePullPolicy PullPolicy `json:"imagePullPolicy,omitempty"`
	// APIServerBindPort is the loopback port of each worker's API balancer.
	APIServerBindPort int `json:"apiServerBindPort,omitempty"`
	// KonnectivityServerBindPort has no effect: workers open a tunnel to each controller directly.
	KonnectivityServerBindPort int `json:"konnectivityServerBindPort,omitempty"`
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
	// Enabled lets the controllers hold the virtual IPs.
	Enabled bool `json:"enabled,omitempty"`
	// Type names the section that holds the settings.
	Type       BalancerType `json:"type,omitempty" enum:"Keepalived"`
	Keepalived Keepalived   `json:"keepalived,omitzero"`
}

// Keepalived holds the virtual IPs. No keepalived runs.
type Keepalived struct {
	// VRRPInstances are sets of virtual IPs that move between controllers together.
	VRRPInstances []VRRPInstance `json:"vrrpInstances,omitempty"`
	// VirtualServers has no effect, except that each address goes into the API's certificate.
	VirtualServers []VirtualServer `json:"virtualServers,omitempty"`
	// UserSpaceProxyBindPort has no effect: the holder of a virtual IP answers there itself.
	UserSpaceProxyBindPort int `json:"userSpaceProxyBindPort,omitempty"`
	// DisableLoadBalancer has no effect: requests to a virtual IP are never spread.
	DisableLoadBalancer bool `json:"disableLoadBalancer,omitempty"`
	// ConfigTemplateVRRP has no effect: no keepalived runs.
	ConfigTemplateVRRP string `json:"configTemplateVRRP,omitempty"`
	// ConfigTemplateVS has no effect: no keepalived runs.
	ConfigTemplateVS string `json:"configTemplateVS,omitempty"`
}

// VRRPInstance is a set of virtual IPs that move between controllers together.
type VRRPInstance struct {
	// VirtualIPs are addresses with a prefix length.
	VirtualIPs []string `json:"virtualIPs"`
	// AuthPass is 1 to 8 characters, the same on every controller. It travels in the clear.
	AuthPass string `json:"authPass"`
	// Interface is a name or a MAC address. Empty lets the daemon choose.
	Interface string `json:"interface,omitempty"`
	// VirtualRouterID is a number from 1 to 255 that must differ between clusters on one segment. The default rises by one
	// with each instance.
	VirtualRouterID int `json:"virtualRouterID,omitempty"`
	// AdvertIntervalSeconds is the time between the holder's announcements, from 1 to 255.
	AdvertIntervalSeconds int `json:"advertIntervalSeconds,omitempty"`
	// UnicastPeers are the other controllers' addresses, where multicast does not pass.
	UnicastPeers []string `json:"unicastPeers,omitempty"`
	// UnicastSourceIP is this controller's address. `unicastPeers` needs it.
	UnicastSourceIP string `json:"unicastSourceIP,omitempty"`
	// AddressLabel has no effect: a virtual IPv6 address is never the source of the host's own connections.
	AddressLabel uint32 `json:"addressLabel,omitempty"`
}

// VirtualServer spreads the traffic of one virtual IP with IPVS.
type VirtualServer struct {
	// IPAddress is a virtual IP, without its prefix length, that only goes into the API's certificate.
	IPAddress string `json:"ipAddress"`
	// DelayLoop is keepalived's interval between health checks.
	DelayLoop metav1.Duration `json:"delayLoop,omitzero"`
	// LBAlgo is the IPVS scheduler.
	LBAlgo string `json:"lbAlgo,omitempty" enum:"rr,wrr,lc,wlc,lblc,dh,sh,sed,nq"`
	// LBKind is the IPVS forwarding method.
	LBKind string `json:"lbKind,omitempty" enum:"DR,NAT,TUN"`
	// PersistenceTimeoutSeconds is how long a client stays with one server.
	PersistenceTimeoutSeconds int `json:"persistenceTimeoutSeconds,omitempty"`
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
