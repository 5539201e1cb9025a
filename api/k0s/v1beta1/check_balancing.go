package v1beta1

import (
	"math"
	"strconv"
	"strings"
)

const (
	nodeLocalPath  path = "spec.network.nodeLocalLoadBalancing"
	keepalivedPath path = "spec.network.controlPlaneLoadBalancing.keepalived"
)

// balancerSection is the envoyProxy or traefik section, with its path.
type balancerSection struct {
	at path
	NodeLocalBalancer
}

func (n NodeLocalLoadBalancing) sections() (chosen, other balancerSection) {
	envoy := balancerSection{nodeLocalPath.Key("envoyProxy"), n.EnvoyProxy}
	traefik := balancerSection{nodeLocalPath.Key("traefik"), n.Traefik}
	if n.Type == BalancerTraefik {
		return traefik, envoy
	}
	return envoy, traefik
}

func (c *checker) checkNodeLocalBalancing() {
	balancing := c.spec.Network.NodeLocalLoadBalancing
	emptyOrOneOf(c, nodeLocalPath.Key("type"), balancing.Type, BalancerEnvoyProxy, BalancerTraefik)
	if balancing.Enabled && c.spec.API.ExternalAddress != "" {
		c.invalid(nodeLocalPath.Key("enabled"), "cannot be combined with spec.api.externalAddress; remove one of them")
	}
	chosen, other := balancing.sections()
	if other.APIServerBindPort != defaultBalancerPort {
		c.notice(other.at.Key("apiServerBindPort"), "has no effect: the type selects %s", chosen.at)
	}
	for _, section := range []balancerSection{chosen, other} {
		c.checkPullPolicy(section.at.Key("imagePullPolicy"), section.ImagePullPolicy)
		if changed(section.KonnectivityServerBindPort, 7132) {
			c.notice(section.at.Key("konnectivityServerBindPort"), "has no effect: workers open a tunnel to each controller directly")
		}
	}
}

func (c *checker) checkControlPlaneBalancing() {
	balancing := c.spec.Network.ControlPlaneLoadBalancing
	emptyOrOneOf(c, "spec.network.controlPlaneLoadBalancing.type", balancing.Type, BalancerKeepalived)
	if !balancing.Enabled {
		return
	}
	keepalived := balancing.Keepalived
	routerIDs, addresses := map[string]path{}, map[string]path{}
	if c.spec.API.Address != "" {
		addresses[c.spec.API.Address] = "spec.api.address"
	}
	for i, instance := range keepalived.VRRPInstances {
		at := keepalivedPath.Key("vrrpInstances").Index(i)
		c.checkVRRPInstance(at, instance)
		c.checkVRRPFamily(at, instance)
		c.unique(routerIDs, at.Key("virtualRouterID"), strconv.Itoa(instance.VirtualRouterID))
		for j, cidr := range instance.VirtualIPs {
			address, _, _ := strings.Cut(cidr, "/")
			c.unique(addresses, at.Key("virtualIPs").Index(j), address)
		}
	}
	for i, server := range keepalived.VirtualServers {
		c.checkVirtualServer(keepalivedPath.Key("virtualServers").Index(i), server)
	}
	c.between(keepalivedPath.Key("userSpaceProxyBindPort"), keepalived.UserSpaceProxyBindPort, 1, maxPort)
	c.absolutePath(keepalivedPath.Key("configTemplateVRRP"), keepalived.ConfigTemplateVRRP)
	c.absolutePath(keepalivedPath.Key("configTemplateVS"), keepalived.ConfigTemplateVS)
}

func (c *checker) checkVRRPInstance(at path, instance VRRPInstance) {
	if len(instance.VirtualIPs) == 0 {
		c.invalid(at.Key("virtualIPs"), "is required; list addresses such as 192.0.2.100/24")
	}
	if len(instance.VirtualIPs) > math.MaxUint8 {
		c.invalid(at.Key("virtualIPs"), "has more than %d addresses; spread them over several instances", math.MaxUint8)
	}
	for i, address := range instance.VirtualIPs {
		if !isCIDR(address) {
			c.invalid(at.Key("virtualIPs").Index(i), "%s is not an address with a prefix length; write one such as 192.0.2.100/24", quote(address))
		}
	}
	if c.required(at.Key("authPass"), instance.AuthPass, "1 to 8 characters, the same on every controller") && len(instance.AuthPass) > 8 {
		c.invalid(at.Key("authPass"), "is too long; use 1 to 8 characters")
	}
	c.between(at.Key("virtualRouterID"), instance.VirtualRouterID, 1, math.MaxUint8)
	c.between(at.Key("advertIntervalSeconds"), instance.AdvertIntervalSeconds, 1, math.MaxUint8)
	if len(instance.UnicastPeers) > 0 {
		c.required(at.Key("unicastSourceIP"), instance.UnicastSourceIP, "this controller's address when unicastPeers is set")
	}
	if instance.UnicastSourceIP != "" {
		c.hostIP(at.Key("unicastSourceIP"), instance.UnicastSourceIP)
	}
	for i, peer := range instance.UnicastPeers {
		c.hostIP(at.Key("unicastPeers").Index(i), peer)
		if peer == instance.UnicastSourceIP {
			c.invalid(at.Key("unicastPeers").Index(i), "is this controller's unicastSourceIP; list only the other controllers")
		}
	}
}

func (c *checker) checkVirtualServer(at path, server VirtualServer) {
	if c.required(at.Key("ipAddress"), server.IPAddress, "one of the virtual IPs, without its prefix length") {
		c.hostIP(at.Key("ipAddress"), server.IPAddress)
	}
	c.notNegative(at.Key("delayLoop"), server.DelayLoop)
	oneOf(c, at.Key("lbAlgo"), server.LBAlgo, "rr", "wrr", "lc", "wlc", "lblc", "dh", "sh", "sed", "nq")
	oneOf(c, at.Key("lbKind"), server.LBKind, "DR", "NAT", "TUN")
	const month = 31 * 24 * 60 * 60
	c.between(at.Key("persistenceTimeoutSeconds"), server.PersistenceTimeoutSeconds, 1, month)
}
