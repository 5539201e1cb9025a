package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// BuildRouter turns an empty network namespace into the lab's router.
func BuildRouter() error {
	for _, setting := range [][2]string{
		{"ipv4/ip_forward", "1"},
		{"ipv6/conf/all/forwarding", "1"},
		{"ipv6/conf/default/accept_dad", "0"},
		// Frames within a segment must cross it as they would a switch, unseen by the router's IP rules.
		{"bridge/bridge-nf-call-iptables", "0"},
		{"bridge/bridge-nf-call-ip6tables", "0"},
		{"bridge/bridge-nf-call-arptables", "0"},
		// A namespace inherits this from the machine, where WireGuard sets it. It would drop the marked packets of egress.
		{"ipv4/conf/all/src_valid_mark", "0"},
	} {
		if err := setSysctl(setting[0], setting[1]); err != nil {
			return err
		}
	}
	if _, err := bringUp("lo"); err != nil {
		return err
	}
	for _, s := range Segments() {
		attrs := netlink.NewLinkAttrs()
		// A bridge without an address of its own changes it as hosts come and go.
		attrs.Name, attrs.HardwareAddr = s.Bridge(), net.HardwareAddr{2, 0, 0, 1, 0, byte(s)}
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); err != nil {
			return fmt.Errorf("create a bridge: %w", err)
		}
		bridge, err := bringUp(s.Bridge())
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(bridge, s.linkAddress(s.Router())); err != nil {
			return fmt.Errorf("give the router its address: %w", err)
		}
		// On a machine without IPv6, only a host that asks for it fails.
		_ = netlink.AddrAdd(bridge, s.ipv6LinkAddress(s.Router()))
	}
	return nil
}

var everywhere = netip.PrefixFrom(netip.IPv4Unspecified(), 0)

func (s Segment) linkAddress(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(addr, s.Prefix().Bits()))}
}

func (s Segment) ipv6LinkAddress(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(s.IPv6(addr), s.IPv6Prefix().Bits())), Flags: unix.IFA_F_NODAD}
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func bringUp(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return nil, fmt.Errorf("bring up %s: %w", name, err)
	}
	return link, nil
}

// setSysctl passes over the settings of modules that are not loaded.
func setSysctl(name, value string) error {
	if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o644); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
