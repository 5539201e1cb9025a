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
func ensureBridge(pods netip.Prefix, mtu int) error {
	gateway := netip.PrefixFrom(pods.Addr().Next(), pods.Bits())
	link, err := findLink(netnames.Bridge)
	if err != nil {
		return err
	}
	if link == nil {
		link = &netlink.Bridge{LinkAttrs: linkAttrs(netnames.Bridge, gateway.Addr(), mtu)}
		if err := netlink.LinkAdd(link); err != nil {
			return fmt.Errorf("make the bridge %s: %w", netnames.Bridge, err)
		}
	}
	return configure(link, gateway)
}

// ensureVXLAN makes the overlay's link and returns its index.
func ensureVXLAN(local netip.Addr, pods netip.Prefix, mtu int) (int, error) {
	want := &netlink.Vxlan{
		LinkAttrs: linkAttrs(netnames.VXLAN, pods.Addr(), mtu),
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
	// The host's own packets to remote pods start from this address, so that answers return through the overlay.
	return link.Attrs().Index, configure(link, netip.PrefixFrom(pods.Addr(), 32))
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

// configure brings a link up with exactly one IPv4 address.
func configure(link netlink.Link, want netip.Prefix) error {
	addrs, err := address.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_V4) })
	if err != nil {
		return err
	}
	present := false
	for _, addr := range addrs {
		if address.Prefix(addr.IPNet) == want {
			present = true
		} else if err := netlink.AddrDel(link, &addr); err != nil {
			return fmt.Errorf("remove %s from %s: %w", addr.IPNet, link.Attrs().Name, err)
		}
	}
	if !present {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: address.IPNet(want)}); err != nil {
			return fmt.Errorf("add %s to %s: %w", want, link.Attrs().Name, err)
		}
	}
	if link.Attrs().Flags&net.FlagUp != 0 {
		return nil
	}
	return netlink.LinkSetUp(link)
}

// syncNeighbours tells the overlay each peer's hardware address, and which host has it.
func syncNeighbours(index int, peers []Peer) error {
	var arp, forwarding []netlink.Neigh
	for _, peer := range peers {
		entry := netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, HardwareAddr: mac(peer.Pods.Addr())}
		entry.Family, entry.IP = netlink.FAMILY_V4, peer.Pods.Addr().AsSlice()
		arp = append(arp, entry)
		entry.Family, entry.Flags, entry.IP = unix.AF_BRIDGE, netlink.NTF_SELF, peer.Address.AsSlice()
		forwarding = append(forwarding, entry)
	}
	return errors.Join(syncEntries(index, netlink.FAMILY_V4, arp), syncEntries(index, unix.AF_BRIDGE, forwarding))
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
