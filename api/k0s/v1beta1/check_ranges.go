package v1beta1

import (
	"net/netip"
	"slices"
	"strings"
)

// addressRange is a pod or service range. Its prefix is invalid if it was refused.
type addressRange struct {
	at     path
	prefix netip.Prefix
}

func (c *checker) checkRanges() {
	network := &c.spec.Network
	pods := c.checkRange("spec.network.podCIDR", &network.PodCIDR, "10.244.0.0/16")
	services := c.checkRange("spec.network.serviceCIDR", &network.ServiceCIDR, "10.96.0.0/12")
	c.checkRangePair(pods, services)
	if dual := &network.DualStack; dual.Enabled {
		pods6 := c.checkRange("spec.network.dualStack.IPv6podCIDR", &dual.IPv6PodCIDR, "fd00::/108")
		services6 := c.checkRange("spec.network.dualStack.IPv6serviceCIDR", &dual.IPv6ServiceCIDR, "fd01::/108")
		c.checkRangePair(pods6, services6)
		c.checkDualStackFamily(IPv4, pods, services)
		c.checkDualStackFamily(IPv6, pods6, services6)
	} else {
		c.checkSingleStack(pods, services)
	}
	emptyOrOneOf(c, "spec.network.primaryAddressFamily", network.PrimaryAddressFamily, IPv4, IPv6)
}

// reservedRanges cannot carry traffic between hosts.
var reservedRanges = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("::/8"),
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("ff00::/8"),
}

// checkRange also rewrites the range in its canonical form.
func (c *checker) checkRange(at path, cidr *string, example string) addressRange {
	if !c.required(at, *cidr, "a range such as "+example) {
		return addressRange{at: at}
	}
	written, err := netip.ParsePrefix(*cidr)
	if err != nil {
		c.invalid(at, "%s is not a range; write one address and a prefix length, such as %s", quote(*cidr), example)
		return addressRange{at: at}
	}
	prefix := written.Masked()
	if i := slices.IndexFunc(reservedRanges, prefix.Overlaps); i >= 0 {
		c.invalid(at, "%s overlaps the reserved range %s; use a private range such as %s", prefix, reservedRanges[i], example)
		return addressRange{at: at}
	}
	if prefix != written {
		c.notice(at, "%s has host bits set and is read as %s", written, prefix)
	}
	*cidr = prefix.String()
	return addressRange{at: at, prefix: prefix}
}

func (c *checker) checkRangePair(pods, services addressRange) {
	if pods.prefix.IsValid() {
		c.checkPodRangeSize(pods)
	}
	if services.prefix.IsValid() {
		c.checkServiceRangeSize(services)
	}
	if pods.prefix.Overlaps(services.prefix) {
		at, _ := c.blame(pods.at, services.at)
		c.invalid(at, "the pod range %s overlaps the service range %s; choose ranges that share no address", pods.prefix, services.prefix)
	}
	for _, host := range c.spec.hostAddresses() {
		for _, r := range []addressRange{pods, services} {
			if r.prefix.Contains(host.addr) {
				c.invalid(host.at, "%s lies inside %s (%s); move that range off the hosts' network", host.addr, r.at, r.prefix)
			}
		}
	}
}

func (c *checker) checkPodRangeSize(pods addressRange) {
	if c.spec.ControllerManager.flag("allocate-node-cidrs") == "false" {
		return
	}
	if nodeBits := c.spec.NodeMaskSize(pods.prefix); pods.prefix.Bits() > nodeBits {
		c.invalid(pods.at, "%s is too small, as each node takes a /%d of it; use a larger range, or set node-cidr-mask-size in spec.controllerManager.extraArgs", pods.prefix, nodeBits)
	}
}

func (c *checker) checkServiceRangeSize(services addressRange) {
	// The API server wants eight addresses, and takes IPv4 ranges of any size.
	const leastHostBits, mostIPv6HostBits = 3, 20
	width := services.prefix.Addr().BitLen()
	switch bits := hostBits(services.prefix); {
	case bits < leastHostBits:
		c.invalid(services.at, "%s is too small; use a /%d or a larger range", services.prefix, width-leastHostBits)
	case bits > mostIPv6HostBits && FamilyOf(services.prefix.Addr()) == IPv6:
		c.invalid(services.at, "%s is too large; use a /%d or a smaller range", services.prefix, width-mostIPv6HostBits)
	}
}

func (c *checker) checkDualStackFamily(want AddressFamily, ranges ...addressRange) {
	for _, r := range ranges {
		if r.prefix.IsValid() && FamilyOf(r.prefix.Addr()) != want {
			c.invalid(r.at, "must be %s with dual stack; put the IPv4 ranges in spec.network and the IPv6 ones in its dualStack", want)
		}
	}
}

func (c *checker) checkSingleStack(pods, services addressRange) {
	if !pods.prefix.IsValid() || !services.prefix.IsValid() {
		return
	}
	family, primary := FamilyOf(pods.prefix.Addr()), c.spec.Network.PrimaryAddressFamily
	switch {
	case family != FamilyOf(services.prefix.Addr()):
		at, other := c.blame(pods.at, services.at)
		c.invalid(at, "is not of the same IP family as %s; make both IPv4, and put IPv6 ranges in spec.network.dualStack", other)
	case family == IPv6 && !slices.Contains(c.gates, IPv6SingleStack):
		c.invalid(pods.at, "a cluster with only IPv6 ranges needs a feature gate; pass --feature-gates=%s=true, or use IPv4 ranges", IPv6SingleStack)
	case (primary == IPv4 || primary == IPv6) && primary != family:
		c.invalid("spec.network.primaryAddressFamily", "is %s, but the ranges are %s; remove it, or enable dualStack", primary, family)
	}
}

// hostAddress is a setting that holds the IP address of a real machine.
type hostAddress struct {
	at   path
	addr netip.Addr
}

func (s *ClusterSpec) hostAddresses() []hostAddress {
	var hosts []hostAddress
	add := func(at path, text string) {
		if addr, err := netip.ParseAddr(text); err == nil {
			hosts = append(hosts, hostAddress{at, addr})
		}
	}
	apiHost, _ := s.API.External()
	tunnelHost, _ := s.Konnectivity.External()
	add("spec.api.address", s.API.Address)
	add("spec.api.externalAddress", apiHost)
	add("spec.konnectivity.externalAddress", tunnelHost)
	for i, instance := range s.Network.ControlPlaneLoadBalancing.Instances() {
		at := keepalivedPath.Key("vrrpInstances").Index(i)
		for j, cidr := range instance.VirtualIPs {
			address, _, _ := strings.Cut(cidr, "/")
			add(at.Key("virtualIPs").Index(j), address)
		}
		add(at.Key("unicastSourceIP"), instance.UnicastSourceIP)
		for j, peer := range instance.UnicastPeers {
			add(at.Key("unicastPeers").Index(j), peer)
		}
	}
	if s.Storage.managesEtcd() {
		add("spec.storage.etcd.peerAddress", s.Storage.Etcd.PeerAddress)
	}
	return hosts
}
