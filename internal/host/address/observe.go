//go:build linux

package address

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"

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
	for _, link := range links {
		n.Interfaces = append(n.Interfaces, link.Attrs().Name)
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		if err := errors.Join(n.addAddresses(links, family), n.findDefault(family)); err != nil {
			return n, err
		}
	}
	return n, nil
}

// Private and unproven IPv6 addresses have one of these flags.
const passing = unix.IFA_F_TEMPORARY | unix.IFA_F_TENTATIVE | unix.IFA_F_DADFAILED

func (n *Network) addAddresses(links []netlink.Link, family int) error {
	addrs, err := Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, family) })
	if err != nil {
		return fmt.Errorf("list addresses: %w", err)
	}
	// The kernel lists an interface's IPv4 addresses oldest first, and its IPv6 ones newest first.
	if family == netlink.FAMILY_V6 {
		slices.Reverse(addrs)
	}
	for _, link := range links {
		attrs := link.Attrs()
		for _, a := range addrs {
			// A kernel without IPv6 answers with the addresses of all other families.
			prefix := Prefix(a.IPNet)
			if ipv6 := prefix.Addr().Is6(); a.LinkIndex != attrs.Index || ipv6 != (family == netlink.FAMILY_V6) || ipv6 && (a.Flags&passing != 0 || !prefix.Addr().IsGlobalUnicast()) {
				continue
			}
			n.Addresses = append(n.Addresses, Local{
				Prefix: prefix, Interface: attrs.Name, Index: attrs.Index, MTU: attrs.MTU,
				Secondary: a.Flags&unix.IFA_F_SECONDARY != 0 || prefix.Addr().Is6() && a.Flags&unix.IFA_F_DEPRECATED != 0, Up: attrs.Flags&net.FlagUp != 0,
			})
		}
	}
	return nil
}

// findDefault keeps what an earlier family has found.
func (n *Network) findDefault(family int) error {
	if n.DefaultInterface != 0 {
		return nil
	}
	routes, err := Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, family) })
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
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
	return nil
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
