package network

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// What a desktop hypervisor gives every one of its guests.
var (
	NATAddress  = netip.MustParsePrefix("10.0.2.15/24")
	natGateway  = netip.MustParseAddr("10.0.2.2")
	natHardware = net.HardwareAddr{2, 0, 0, 2, 0, 0}
)

// configureNAT is called in the host. The card leads to a port of the router that is on no segment, so nothing answers.
func configureNAT() error {
	link, err := bringUp(cardName(0))
	if err != nil {
		return err
	}
	if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(NATAddress)}); err != nil {
		return fmt.Errorf("add the address %s: %w", NATAddress, err)
	}
	if err := netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(everywhere), Gw: natGateway.AsSlice()}); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return nil
}
