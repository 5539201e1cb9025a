package v1beta1

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// The least MTU of IPv6.
const leastIPv6MTU = 1280

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) AddressFamily {
	if addr.Is6() {
		return IPv6
	}
	return IPv4
}

// ParseNodeIP reads the kubelet's --node-ip: an address that other hosts can reach, or one of each family.
func ParseNodeIP(text string) (first, second netip.Addr, ok bool) {
	parse := func(text string) (netip.Addr, bool) {
		addr, err := netip.ParseAddr(strings.TrimSpace(text))
		return addr, err == nil && addr.IsGlobalUnicast() && addr.Zone() == "" && !addr.Is4In6()
	}
	firstText, secondText, pair := strings.Cut(text, ",")
	if first, ok = parse(firstText); ok && pair {
		second, ok = parse(secondText)
	}
	return first, second, ok && (!pair || first.Is6() != second.Is6())
}

// Primary returns the family of the API, of DNS and of the hosts' addresses.
func (n Network) Primary() AddressFamily { return FamilyOf(n.ServicePrefixes()[0].Addr()) }

// DualShape is what dual stack fixes for the life of a cluster. It is zero without dual stack.
type DualShape struct {
	PodCIDR     string `json:"podCIDR"`
	ServiceCIDR string `json:"serviceCIDR"`
	IPv6First   bool   `json:"IPv6First,omitempty"`
}

// DualShape returns that of a network.
func (n Network) DualShape() DualShape {
	if !n.DualStack.Enabled {
		return DualShape{}
	}
	return DualShape{prefixOf(n.DualStack.IPv6PodCIDR).String(), prefixOf(n.DualStack.IPv6ServiceCIDR).String(), n.Primary() == IPv6}
}

func (d DualShape) String() string {
	if d == (DualShape{}) {
		return "off"
	}
	primary := IPv4
	if d.IPv6First {
		primary = IPv6
	}
	return fmt.Sprintf("IPv6podCIDR %s, IPv6serviceCIDR %s, primaryAddressFamily %s", d.PodCIDR, d.ServiceCIDR, primary)
}

// ImplyPrimaryFamily gives a dual stack that names no primary family the one of the API's address.
func (s *ClusterSpec) ImplyPrimaryFamily() {
	external, _ := s.API.External()
	if addr, err := netip.ParseAddr(cmp.Or(external, s.API.Address)); err == nil && addr.Is6() && s.Network.DualStack.Enabled {
		s.Network.PrimaryAddressFamily = cmp.Or(s.Network.PrimaryAddressFamily, IPv6)
	}
}

// NodeMaskSize returns the prefix length of a node's share of a pod range.
func (s *ClusterSpec) NodeMaskSize(pods netip.Prefix) int {
	// The controller manager cuts an IPv6 range into at most this many bits' worth of shares.
	const mostShareBits = 16
	flag, size := "node-cidr-mask-size-ipv4", 24
	if pods.Addr().Is6() {
		flag, size = "node-cidr-mask-size-ipv6", min(117, pods.Bits()+mostShareBits)
		if size > 64 && pods.Bits() <= 56 {
			size = 64
		}
	}
	args := s.ControllerManager.Args
	if given, err := strconv.Atoi(cmp.Or(args.flag(flag), args.flag("node-cidr-mask-size"))); err == nil {
		return given
	}
	return size
}

func (c *checker) checkFamilies() {
	c.spec.ImplyPrimaryFamily()
	network := c.spec.Network
	if !network.ServicePrefixes()[0].IsValid() {
		return
	}
	external, _ := c.spec.API.External()
	for _, host := range []struct {
		at   path
		text string
	}{{"spec.api.address", c.spec.API.Address}, {"spec.api.externalAddress", external}} {
		if addr, err := netip.ParseAddr(host.text); err == nil && !addr.IsUnspecified() && !addr.Is4In6() && FamilyOf(addr) != network.Primary() {
			c.invalid(host.at, "is %s, but pods reach the API over %s; give an %[2]s address, or use dualStack with primaryAddressFamily: %[1]s", FamilyOf(addr), network.Primary())
		}
	}
	if mtu := network.KubeRouter.MTU; mtu > 0 && mtu < leastIPv6MTU && (network.DualStack.Enabled || network.Primary() == IPv6) {
		c.invalid("spec.network.kuberouter.mtu", "%d is too small for IPv6; use at least %d", mtu, leastIPv6MTU)
	}
	if network.DualStack.Enabled && c.spec.ControllerManager.flag("node-cidr-mask-size") != "" {
		c.invalid("spec.controllerManager", "node-cidr-mask-size names no family; with dual stack, set node-cidr-mask-size-ipv4 or node-cidr-mask-size-ipv6")
	}
}

// Family returns the one in which the instance speaks VRRP: IPv4, unless all its addresses are IPv6.
func (v VRRPInstance) Family() AddressFamily {
	for _, prefix := range v.Prefixes() {
		if prefix.Addr().Is4() {
			return IPv4
		}
	}
	return IPv6
}

func (c *checker) checkVRRPFamily(at path, instance VRRPInstance) {
	if len(instance.Prefixes()) == 0 {
		return
	}
	// An advert of VRRP version 3 has twelve bits for hundredths of a second.
	const longestIPv6Interval = 40
	if instance.Family() == IPv6 && instance.AdvertIntervalSeconds > longestIPv6Interval {
		c.invalid(at.Key("advertIntervalSeconds"), "is too long for IPv6; use 1 to %d", longestIPv6Interval)
	}
	check := func(at path, text string) {
		if addr, err := netip.ParseAddr(text); err == nil && FamilyOf(addr) != instance.Family() {
			c.invalid(at, "is %s, but for these virtualIPs VRRP runs over %s; give an %[2]s address", FamilyOf(addr), instance.Family())
		}
	}
	check(at.Key("unicastSourceIP"), instance.UnicastSourceIP)
	for i, peer := range instance.UnicastPeers {
		check(at.Key("unicastPeers").Index(i), peer)
	}
}
