package v1beta1

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// LoadBalancer gives Services of that type an address on the hosts' network. k0s lacks it.
type LoadBalancer struct {
	// Enabled gives each Service of the type LoadBalancer an address from the pool.
	Enabled bool `json:"enabled,omitempty"`
	// Addresses is the pool: single addresses, ranges such as 192.0.2.20-192.0.2.29, and prefixes.
	Addresses []string `json:"addresses,omitempty"`
}

// Span is a run of addresses of one family, both ends included.
type Span struct{ First, Last netip.Addr }

// SpanOf returns all of a prefix.
func SpanOf(prefix netip.Prefix) Span {
	first := prefix.Masked().Addr()
	bytes := first.AsSlice()
	for bit := max(prefix.Bits(), 0); bit < first.BitLen(); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return Span{first, last}
}

// Contains reports whether addr is one of the addresses.
func (s Span) Contains(addr netip.Addr) bool { return s.Overlaps(Span{addr, addr}) }

// Overlaps reports whether the two share an address.
func (s Span) Overlaps(other Span) bool {
	return s.First.IsValid() && !s.Last.Less(other.First) && !other.Last.Less(s.First)
}

// Pool is the addresses that Services may get, in the order in which they get them.
type Pool []Span

// Contains reports whether addr is in the pool.
func (p Pool) Contains(addr netip.Addr) bool { return p.Overlaps(Span{addr, addr}) }

// Overlaps reports whether any address of s is in the pool.
func (p Pool) Overlaps(s Span) bool { return slices.ContainsFunc(p, s.Overlaps) }

// Pool reads Addresses. An entry is left out only if the config is invalid.
func (l LoadBalancer) Pool() (pool Pool) {
	for _, text := range l.Addresses {
		if span, err := parseSpan(text); err == nil {
			pool = append(pool, span)
		}
	}
	return pool
}

func parseSpan(text string) (Span, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix != prefix.Masked() {
		// A virtual IP is written like this, and read as a prefix it would take the whole segment.
		return Span{}, fmt.Errorf("could mean one address or many; write %s for the one, or %s for all", prefix.Addr(), prefix.Masked())
	} else if err == nil {
		return SpanOf(prefix), nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	switch {
	case firstErr != nil || lastErr != nil || first.Zone()+last.Zone() != "":
		return Span{}, errors.New("is not an address, a range or a prefix; write one such as 192.0.2.20, 192.0.2.20-192.0.2.29 or 192.0.2.16/28")
	case first.Is4() != last.Is4():
		return Span{}, errors.New("mixes IPv4 and IPv6; give each family an entry of its own")
	case last.Less(first):
		return Span{}, fmt.Errorf("ends before it begins; write %s-%s", last, first)
	}
	return Span{first, last}, nil
}

// HostAddresses returns the addresses that the config gives to hosts and virtual IPs, each with its setting.
func (s ClusterSpec) HostAddresses() map[netip.Addr]string {
	settings := map[netip.Addr]string{}
	for _, host := range s.hostAddresses() {
		settings[host.addr] = string(host.at)
	}
	return settings
}

func (c *checker) checkLoadBalancer() {
	const list path = "spec.network.loadBalancer.addresses"
	balancer, proxy := c.spec.Network.LoadBalancer, c.spec.Network.KubeProxy
	if !balancer.Enabled {
		if len(balancer.Addresses) > 0 {
			c.notice(list, "has no effect: loadBalancer is not enabled")
		}
		return
	}
	if len(balancer.Addresses) == 0 {
		c.invalid(list, "is required; list unused addresses of the nodes' network, such as 192.0.2.20-192.0.2.29")
	}
	if proxy.Mode == ProxyIPVS && !proxy.Disabled && !proxy.IPVS.StrictARP {
		c.invalid("spec.network.kubeProxy.mode", "ipvs makes every node answer for a load balancer's address; set ipvs.strictARP to true")
	}
	spans := make([]Span, len(balancer.Addresses))
	for i, text := range balancer.Addresses {
		var err error
		if spans[i], err = parseSpan(text); err != nil {
			c.invalid(list.Index(i), "%s %v", quote(text), err)
		} else if earlier := slices.IndexFunc(spans[:i], spans[i].Overlaps); earlier >= 0 {
			c.invalid(list.Index(i), "overlaps %s; list each address once", list.Index(earlier))
		} else {
			c.checkPoolSpan(list.Index(i), spans[i])
		}
	}
}

func (c *checker) checkPoolSpan(at path, span Span) {
	services := c.spec.Network.ServicePrefixes()
	for _, forbidden := range []struct {
		name     string
		prefixes []netip.Prefix
	}{{"reserved", reservedRanges}, {"pod", c.spec.Network.PodPrefixes()}, {"service", services}} {
		if i := slices.IndexFunc(forbidden.prefixes, func(p netip.Prefix) bool { return SpanOf(p).Overlaps(span) }); i >= 0 {
			c.invalid(at, "overlaps the %s range %s; use unused addresses of the nodes' network", forbidden.name, forbidden.prefixes[i])
			return
		}
	}
	if !slices.ContainsFunc(services, func(p netip.Prefix) bool { return p.Addr().Is6() == span.First.Is6() }) {
		c.notice(at, "has no effect: the cluster has no Services of this IP family")
	}
	for _, host := range c.spec.hostAddresses() {
		if span.Contains(host.addr) {
			c.notice(at, "holds %s, which no Service gets, as it is %s", host.addr, host.at)
		}
	}
}
