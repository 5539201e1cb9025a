package v1beta1

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// PodPrefix returns podCIDR. It is invalid only if the config is.
func (n Network) PodPrefix() netip.Prefix { return prefixOf(n.PodCIDR) }

// ServicePrefix returns serviceCIDR. It is invalid only if the config is.
func (n Network) ServicePrefix() netip.Prefix { return prefixOf(n.ServiceCIDR) }

// PodPrefixes returns the pod range of each family, the primary one first.
func (n Network) PodPrefixes() []netip.Prefix { return n.byFamily(n.PodCIDR, n.DualStack.IPv6PodCIDR) }

// ServicePrefixes returns the service range of each family, the primary one first.
func (n Network) ServicePrefixes() []netip.Prefix {
	return n.byFamily(n.ServiceCIDR, n.DualStack.IPv6ServiceCIDR)
}

func (n Network) byFamily(main, ipv6 string) []netip.Prefix {
	switch {
	case !n.DualStack.Enabled:
		return []netip.Prefix{prefixOf(main)}
	case n.PrimaryAddressFamily == IPv6:
		return []netip.Prefix{prefixOf(ipv6), prefixOf(main)}
	}
	return []netip.Prefix{prefixOf(main), prefixOf(ipv6)}
}

// APIServiceIP returns the address of the "kubernetes" Service.
func (n Network) APIServiceIP() netip.Addr { return n.ServicePrefixes()[0].Addr().Next() }

// DNSServiceIP returns the address of the cluster's DNS Service: the tenth of
// the service range, or the second where the range is too small for that.
func (n Network) DNSServiceIP() netip.Addr {
	services := n.ServicePrefixes()[0]
	offset := 10
	if hostBits(services) <= 3 {
		offset = 2
	}
	addr := services.Addr()
	for range offset {
		addr = addr.Next()
	}
	return addr
}

// External splits ExternalAddress. The host is empty when there is none, and
// has no brackets; the port falls back to Port.
func (a API) External() (host string, port int) {
	return splitHostPort(a.ExternalAddress, a.Port)
}

// External splits ExternalAddress. The host is empty when there is none, and
// has no brackets; the port falls back to AgentPort.
func (k Konnectivity) External() (host string, port int) {
	return splitHostPort(k.ExternalAddress, k.AgentPort)
}

// For returns the gates that apply to one of the Component constants.
func (gates FeatureGates) For(component string) map[string]bool {
	enabled := map[string]bool{}
	for _, gate := range gates {
		if gate.appliesTo(component) {
			enabled[gate.Name] = gate.Enabled
		}
	}
	return enabled
}

func (g FeatureGate) appliesTo(component string) bool {
	return len(g.Components) == 0 || slices.Contains(g.Components, component)
}

func prefixOf(cidr string) netip.Prefix {
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return netip.Prefix{}
	}
	return prefix.Masked()
}

func hostBits(prefix netip.Prefix) int { return prefix.Addr().BitLen() - prefix.Bits() }

// splitHostPort returns port 0 for one that is written but is no port number.
func splitHostPort(address string, fallback int) (host string, port int) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		if strings.HasPrefix(address, "[") && strings.HasSuffix(address, "]") {
			return address[1 : len(address)-1], fallback
		}
		return address, fallback
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return host, 0
	}
	return host, int(number)
}
