package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Cable connects one card of a host to a segment.
type Cable struct {
	// Number is unique in the lab and decides the card's hardware address.
	Number  int
	Segment Segment
	Address netip.Addr
	// DefaultRoute sends everything to the router, not only the other segments.
	DefaultRoute bool
}

// NewCable leases an address, as Segment.Lease does, beside the lab's other cables.
func NewCable(segment Segment, wanted netip.Addr, others []Cable) (Cable, error) {
	address, err := segment.Lease(wanted, Addresses(others))
	if err != nil {
		return Cable{}, err
	}
	// A host that takes a removed one's address gets its hardware address too, so no neighbour has to forget that.
	number := int(segment)<<8 | int(address.As4()[3])
	for slices.ContainsFunc(others, func(c Cable) bool { return c.Number == number }) {
		number++
	}
	return Cable{Number: number, Segment: segment, Address: address}, nil
}

// Addresses lists the addresses of cables.
func Addresses(cables []Cable) []netip.Addr {
	var all []netip.Addr
	for _, c := range cables {
		all = append(all, c.Address)
	}
	return all
}

// Port is the cable's interface in the router.
func (c Cable) Port() string { return fmt.Sprintf("host%d", c.Number) }

// Wiring is all the network cards of a host. They are named eth0, eth1 and so on: NAT first, then Cable, then Further.
type Wiring struct {
	// NAT adds a card with NATAddress and the default route.
	NAT bool
	// Cable has the routes to the segments that the host is not on.
	Cable   Cable
	Further []Cable
	// Families are those of Cable.
	Families Families `json:",omitempty"`
}

// Families says which addresses a host has.
type Families string

// The choices. The IPv6 address is Segment.IPv6 of the leased one.
const (
	IPv4Only  Families = ""
	DualStack Families = "dual"
	IPv6Only  Families = "ipv6"
)

// Cables lists the cables to segments.
func (w Wiring) Cables() []Cable { return append([]Cable{w.Cable}, w.Further...) }

type card struct {
	port     string
	hardware net.HardwareAddr
	// bridge is empty for a card that leads nowhere.
	bridge string
}

func cardName(index int) string { return fmt.Sprintf("eth%d", index) }

func (w Wiring) cards() []card {
	var all []card
	if w.NAT {
		all = append(all, card{port: fmt.Sprintf("nat%d", w.Cable.Number), hardware: natHardware})
	}
	for _, c := range w.Cables() {
		all = append(all, card{c.Port(), net.HardwareAddr{2, 0, 0, 0, byte(c.Number >> 8), byte(c.Number)}, c.Segment.Bridge()})
	}
	return all
}

func (w Wiring) cardOf(c Cable) string {
	return cardName(slices.IndexFunc(w.cards(), func(card card) bool { return card.port == c.Port() }))
}

// Plug lays the cables from the router, where it is called, to a host's network namespace.
func (w Wiring) Plug(host *os.File) error {
	if err := w.Unplug(); err != nil {
		return err
	}
	for index, card := range w.cards() {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = card.port
		if card.bridge != "" {
			bridge, err := netlink.LinkByName(card.bridge)
			if err != nil {
				return fmt.Errorf("find %s: %w", card.bridge, err)
			}
			attrs.MasterIndex = bridge.Attrs().Index
		}
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerNamespace, veth.PeerHardwareAddr = cardName(index), netlink.NsFd(host.Fd()), card.hardware
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		if _, err := bringUp(card.port); err != nil {
			return err
		}
	}
	return nil
}

// Unplug is called in the router. Without it the cables would stay for as long as any socket keeps a dead host's namespace.
func (w Wiring) Unplug() error {
	for _, card := range w.cards() {
		link, err := netlink.LinkByName(card.port)
		if err == nil {
			err = netlink.LinkDel(link)
		}
		if err != nil && !errors.As(err, new(netlink.LinkNotFoundError)) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("remove %s: %w", card.port, err)
		}
	}
	return nil
}

// Configure is called in a host that has just booted.
func (w Wiring) Configure() error {
	// A namespace inherits this from the machine, but a fresh host does not forward.
	if err := errors.Join(setSysctl("ipv4/ip_forward", "0"), setSysctl("ipv6/conf/all/forwarding", "0")); err != nil {
		return err
	}
	if _, err := bringUp("lo"); err != nil {
		return err
	}
	if w.NAT {
		if err := configureNAT(); err != nil {
			return err
		}
	}
	for _, c := range w.Further {
		if _, err := w.address(c, netip.Addr{}); err != nil {
			return err
		}
	}
	return w.Readdress(netip.Addr{})
}

// Readdress is called in the host, and replaces the old address of Cable, if any, by its present one.
func (w Wiring) Readdress(old netip.Addr) error {
	if w.Families != IPv4Only {
		if err := w.addressIPv6(old); err != nil || w.Families == IPv6Only {
			return err
		}
	}
	link, err := w.address(w.Cable, old)
	if err != nil {
		return err
	}
	for _, to := range w.routes() {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(to), Gw: w.Cable.Segment.Router().AsSlice()}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("add a route to %s: %w", to, err)
		}
	}
	return nil
}

func (w Wiring) address(c Cable, old netip.Addr) (netlink.Link, error) {
	link, err := bringUp(w.cardOf(c))
	if err != nil {
		return nil, err
	}
	if old.IsValid() {
		if err := netlink.AddrDel(link, c.Segment.linkAddress(old)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return nil, fmt.Errorf("remove the address %s: %w", old, err)
		}
	}
	if err := netlink.AddrReplace(link, c.Segment.linkAddress(c.Address)); err != nil {
		return nil, fmt.Errorf("add the address %s: %w", c.Address, err)
	}
	return link, nil
}

func (w Wiring) addressIPv6(old netip.Addr) error {
	link, err := bringUp(w.cardOf(w.Cable))
	if err != nil {
		return err
	}
	own := w.Cable.Segment
	if old.IsValid() {
		if err := netlink.AddrDel(link, own.ipv6LinkAddress(old)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove the address %s: %w", own.IPv6(old), err)
		}
	}
	if err := netlink.AddrReplace(link, own.ipv6LinkAddress(w.Cable.Address)); err != nil {
		return fmt.Errorf("add the address %s: %w", own.IPv6(w.Cable.Address), err)
	}
	for _, other := range slices.DeleteFunc(Segments(), func(s Segment) bool { return s == own }) {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(other.IPv6Prefix()), Gw: own.IPv6(own.Router()).AsSlice()}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("add a route to %s: %w", other.IPv6Prefix(), err)
		}
	}
	return nil
}

func (w Wiring) routes() []netip.Prefix {
	var all []netip.Prefix
	for _, other := range Segments() {
		if !slices.ContainsFunc(w.Cables(), func(c Cable) bool { return c.Segment == other }) {
			all = append(all, other.Prefix())
		}
	}
	if w.Cable.DefaultRoute {
		all = append(all, everywhere)
	}
	return all
}
