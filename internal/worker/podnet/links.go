package podnet

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/netnames"
)

// ensureBridge makes the pods' bridge with a fixed hardware address. Left to itself a bridge
// takes that of a port, and pods lose their gateway for a while when that port's pod ends.
func ensureBridge(ranges []netip.Prefix, mtu int) error {
	var gateways []netip.Prefix
	for _, pods := range ranges {
		gateways = append(gateways, netip.PrefixFrom(pods.Addr().Next(), pods.Bits()))
	}
	link, err := findLink(netnames.Bridge)
	if err != nil {
		return err
	}
	if link == nil {
		link = &netlink.Bridge{LinkAttrs: linkAttrs(netnames.Bridge, gateways[0].Addr(), mtu)}
		if err := netlink.LinkAdd(link); err != nil {
			return fmt.Errorf("make the bridge %s: %w", netnames.Bridge, err)
		}
	}
	return configure(link, gateways)
}

// ensureVXLAN makes the overlay's link and returns its index.
func ensureVXLAN(local netip.Addr, ranges []netip.Prefix, mtu int) (int, error) {
	want := &netlink.Vxlan{
		LinkAttrs: linkAttrs(netnames.VXLAN, ranges[0].Addr(), mtu),
		VxlanId:   vxlanID, Port: vxlanPort, SrcAddr: local.AsSlice(),
	}
	link, err := findLink(netnames.VXLAN)
	if err != nil {
		return 0, err
	}
	if have, ok := link.(*netlink.Vxlan); !ok || !have.SrcAddr.Equal(want.SrcAddr) || have.MTU != mtu || !bytes.Equal(have.HardwareAddr, want.HardwareAddr) {
		if err := removeVXLAN(); err != nil {
			return 0, err
		}
		if err := netlink.LinkAdd(want); err != nil {
			return 0, fmt.Errorf("make the link %s, which nodes on other segments need (is the vxlan module there?): %w", netnames.VXLAN, err)
		}
		link = want
	}
	// The host's own packets to remote pods start from these addresses, so that answers return through the overlay.
	var own []netip.Prefix
	for _, pods := range ranges {
		own = append(own, netip.PrefixFrom(overlayAddress(pods), pods.Addr().BitLen()))
	}
	return link.Attrs().Index, configure(link, own)
}

// overlayAddress is an address in a node's range that no pod gets. In IPv6 the first one
// would stand for any router, and could be no source, so the overlay shares the bridge's.
func overlayAddress(pods netip.Prefix) netip.Addr {
	if pods.Addr().Is6() {
		return pods.Addr().Next()
	}
	return pods.Addr()
}

func removeVXLAN() error {
	link, err := findLink(netnames.VXLAN)
	if link == nil {
		return err
	}
	return netlink.LinkDel(link)
}

func linkAttrs(name string, addr netip.Addr, mtu int) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = name, mtu, mac(addr)
	return attrs
}

// findLink returns nil when there is no such link.
func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, nil
	}
	return link, err
}

// configure brings a link up with exactly these addresses, beside a link-local one.
func configure(link netlink.Link, want []netip.Prefix) error {
	addrs, err := address.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	name, missing := link.Attrs().Name, slices.Clone(want)
	for _, addr := range addrs {
		have := address.Prefix(addr.IPNet)
		if i := slices.Index(missing, have); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if !have.Addr().IsLinkLocalUnicast() {
			if err := netlink.AddrDel(link, &addr); err != nil {
				return fmt.Errorf("remove %s from %s: %w", addr.IPNet, name, err)
			}
		}
	}
	for _, prefix := range missing {
		addr := &netlink.Addr{IPNet: address.IPNet(prefix)}
		if prefix.Addr().Is6() {
			// Many hosts switch IPv6 off for new links. Nobody else has these addresses, and no pod is a router.
			addr.Flags = unix.IFA_F_NODAD
			err = errors.Join(change(ipv6Setting(name, "accept_dad"), "1", "0"), change(ipv6Setting(name, "accept_ra"), "2", "0"),
				change(ipv6Setting(name, "disable_ipv6"), "1", "0"))
		}
		if err := errors.Join(err, netlink.AddrReplace(link, addr)); err != nil {
			return fmt.Errorf("add %s to %s: %w", prefix, name, err)
		}
	}
	if link.Attrs().Flags&net.FlagUp != 0 {
		return nil
	}
	return netlink.LinkSetUp(link)
}

// syncNeighbours tells the overlay each peer's hardware address, and which host has it.
func syncNeighbours(index int, peers []Peer) error {
	entries := map[int][]netlink.Neigh{}
	for _, peer := range peers {
		entry := netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, HardwareAddr: mac(peer.Overlay)}
		entry.Family, entry.IP = netlinkFamily(peer.Pods), overlayAddress(peer.Pods).AsSlice()
		entries[entry.Family] = append(entries[entry.Family], entry)
		entry.Family, entry.Flags, entry.IP = unix.AF_BRIDGE, netlink.NTF_SELF, peer.Address.AsSlice()
		entries[entry.Family] = append(entries[entry.Family], entry)
	}
	var problems []error
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6, unix.AF_BRIDGE} {
		problems = append(problems, syncEntries(index, family, entries[family]))
	}
	return errors.Join(problems...)
}

func syncEntries(index, family int, want []netlink.Neigh) error {
	have, err := address.Dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(index, family) })
	if err != nil {
		return err
	}
	in := func(list []netlink.Neigh, n netlink.Neigh) bool {
		return slices.ContainsFunc(list, func(m netlink.Neigh) bool {
			return m.IP.Equal(n.IP) && bytes.Equal(m.HardwareAddr, n.HardwareAddr)
		})
	}
	var problems []error
	for _, entry := range have {
		if entry.State&netlink.NUD_PERMANENT != 0 && !in(want, entry) {
			problems = append(problems, netlink.NeighDel(&entry))
		}
	}
	for _, entry := range want {
		if !in(have, entry) {
			problems = append(problems, netlink.NeighSet(&entry))
		}
	}
	return errors.Join(problems...)
}
