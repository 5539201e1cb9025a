package address

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Observe reads the host's addresses and routes from the kernel.
func Observe() (Network, error) {
	n := Network{Source: source}
	links, err := Dump(netlink.LinkList)
	if err != nil {
		return n, fmt.Errorf("list interfaces: %w", err)
	}
	addrs, err := Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return n, fmt.Errorf("list addresses: %w", err)
	}
	for _, link := range links {
		attrs := link.Attrs()
		n.Interfaces = append(n.Interfaces, attrs.Name)
		for _, a := range addrs {
			if a.LinkIndex == attrs.Index {
				n.Addresses = append(n.Addresses, Local{
					Prefix: Prefix(a.IPNet), Interface: attrs.Name, Index: attrs.Index, MTU: attrs.MTU,
					Secondary: a.Flags&unix.IFA_F_SECONDARY != 0, Up: attrs.Flags&net.FlagUp != 0,
				})
			}
		}
	}
	routes, err := Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return n, fmt.Errorf("list routes: %w", err)
	}
	best := math.MaxInt
	for _, r := range routes {
		if r.Type != unix.RTN_UNICAST || Prefix(r.Dst).Bits() > 0 || r.Priority >= best {
			continue
		}
		best, n.DefaultInterface = r.Priority, r.LinkIndex
		if len(r.MultiPath) > 0 {
			n.DefaultInterface = r.MultiPath[0].LinkIndex
		}
	}
	return n, nil
}

// Dump repeats a netlink listing that a concurrent change interrupted.
func Dump[T any](list func() ([]T, error)) ([]T, error) {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		items, err := list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == attempts {
			return items, err
		}
	}
}

func source(destination netip.Addr) (netip.Addr, bool) {
	routes, err := netlink.RouteGet(destination.AsSlice())
	if err != nil || len(routes) == 0 {
		return netip.Addr{}, false
	}
	addr, ok := netip.AddrFromSlice(routes[0].Src)
	return addr.Unmap(), ok
}

// Prefix converts from netlink's form, in which nil stands for every IPv4 address.
func Prefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	addr, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}

// IPNet converts to netlink's form.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
