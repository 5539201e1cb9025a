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

// HostInterface is the name of every host's network card.
const HostInterface = "eth0"

// BuildRouter turns an empty network namespace into the lab's router.
func BuildRouter() error {
	for _, setting := range [][2]string{
		{"ipv4/ip_forward", "1"},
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
	}
	return nil
}

// Cable connects one host to the router.
type Cable struct {
	// Number is unique in the lab and decides the host's hardware address.
	Number  int
	Segment Segment
	Address netip.Addr
	// DefaultRoute sends everything to the router, not only the other segments.
	DefaultRoute bool
}

// Port is the cable's interface in the router.
func (c Cable) Port() string { return fmt.Sprintf("host%d", c.Number) }

// Plug lays the cable from the router, where it is called, to a host's network namespace.
func (c Cable) Plug(host *os.File) error {
	if err := c.Unplug(); err != nil {
		return err
	}
	bridge, err := netlink.LinkByName(c.Segment.Bridge())
	if err != nil {
		return fmt.Errorf("find %s: %w", c.Segment.Bridge(), err)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex = c.Port(), bridge.Attrs().Index
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = HostInterface, netlink.NsFd(host.Fd())
	veth.PeerHardwareAddr = net.HardwareAddr{2, 0, 0, 0, byte(c.Number >> 8), byte(c.Number)}
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create a veth pair: %w", err)
	}
	_, err = bringUp(c.Port())
	return err
}

// Unplug is called in the router. Without it the cable would stay for as long as any socket keeps a dead host's namespace.
func (c Cable) Unplug() error {
	link, err := netlink.LinkByName(c.Port())
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err == nil || errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("remove %s: %w", c.Port(), err)
}

// Configure is called in a host that has just booted.
func (c Cable) Configure() error {
	// A namespace inherits this from the machine, but a fresh host does not forward.
	if err := setSysctl("ipv4/ip_forward", "0"); err != nil {
		return err
	}
	if _, err := bringUp("lo"); err != nil {
		return err
	}
	return c.Readdress(netip.Addr{})
}

// Readdress is called in the host, and replaces its old address, if any, by the cable's.
func (c Cable) Readdress(old netip.Addr) error {
	link, err := bringUp(HostInterface)
	if err != nil {
		return err
	}
	if old.IsValid() {
		if err := netlink.AddrDel(link, c.Segment.linkAddress(old)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove the address %s: %w", old, err)
		}
	}
	if err := netlink.AddrReplace(link, c.Segment.linkAddress(c.Address)); err != nil {
		return fmt.Errorf("add the address %s: %w", c.Address, err)
	}
	for _, to := range c.routes() {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(to), Gw: c.Segment.Router().AsSlice()}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("add a route to %s: %w", to, err)
		}
	}
	return nil
}

func (c Cable) routes() []netip.Prefix {
	var all []netip.Prefix
	for _, other := range Segments() {
		if other != c.Segment {
			all = append(all, other.Prefix())
		}
	}
	if c.DefaultRoute {
		all = append(all, everywhere)
	}
	return all
}

var everywhere = netip.PrefixFrom(netip.IPv4Unspecified(), 0)

func (s Segment) linkAddress(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(addr, s.Prefix().Bits()))}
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
