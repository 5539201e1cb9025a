package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
