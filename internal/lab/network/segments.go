// Package network wires a lab: a router with one bridge per segment, and a cable to each host.
//
// Its functions act on the calling thread's network namespace, which must not be the machine's.
package network

import (
	"fmt"
	"net/netip"
	"slices"
)

// Segment numbers one of the lab's Ethernet segments.
type Segment int

// The ranges are reserved for documentation, so they hide nothing that a lab with egress could reach.
var prefixes = []netip.Prefix{
	netip.MustParsePrefix("192.0.2.0/24"),
	netip.MustParsePrefix("198.51.100.0/24"),
	netip.MustParsePrefix("203.0.113.0/24"),
}

// Segments lists all segments.
func Segments() []Segment {
	all := make([]Segment, len(prefixes))
	for i := range all {
		all[i] = Segment(i)
	}
	return all
}

// Prefix is the segment's address range.
func (s Segment) Prefix() netip.Prefix { return prefixes[s] }

// IPv6 returns the counterpart of an address on a segment: 2001:db8:1::c for 198.51.100.12.
func (s Segment) IPv6(addr netip.Addr) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 5: byte(s), 15: addr.As4()[3]})
}

// IPv6Prefix is the segment's IPv6 range.
func (s Segment) IPv6Prefix() netip.Prefix { return netip.PrefixFrom(s.IPv6(s.Prefix().Addr()), 64) }

// Router is the router's address on the segment.
func (s Segment) Router() netip.Addr { return s.Prefix().Addr().Next() }

// Bridge is the segment's interface in the router.
func (s Segment) Bridge() string { return fmt.Sprintf("segment%d", s) }

// Lease checks that a host may have the wanted address. Given none, it picks a free one from .10 up.
func (s Segment) Lease(wanted netip.Addr, taken []netip.Addr) (netip.Addr, error) {
	if !slices.Contains(Segments(), s) {
		return wanted, fmt.Errorf("there is no segment %d; use 0 to %d", s, len(prefixes)-1)
	}
	switch {
	case !wanted.IsValid():
		return s.firstFree(taken)
	case !s.usable(wanted):
		return wanted, fmt.Errorf("%s is not an address for a host on segment %d; use .2 to .254 of %s", wanted, s, s.Prefix())
	case slices.Contains(taken, wanted):
		return wanted, fmt.Errorf("another host has the address %s", wanted)
	}
	return wanted, nil
}

func (s Segment) firstFree(taken []netip.Addr) (netip.Addr, error) {
	first := s.Prefix().Addr().As4()
	first[3] = 10
	for addr := netip.AddrFrom4(first); s.usable(addr); addr = addr.Next() {
		if !slices.Contains(taken, addr) {
			return addr, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("segment %d has no free address", s)
}

func (s Segment) usable(addr netip.Addr) bool {
	return s.Prefix().Contains(addr) && s.Prefix().Contains(addr.Next()) && s.Router().Less(addr)
}
