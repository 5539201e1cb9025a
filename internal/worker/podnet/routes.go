package podnet

import (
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

// Connect makes the links and routes by which this node's pods and its peers' reach each other. The lists
// have the primary family first: the node's addresses, the cluster's pod ranges and the node's share of them.
func Connect(locals []address.Local, cluster, pods []netip.Prefix, mtu int, peers []Peer) error {
	if err := ensureBridge(pods, mtu); err != nil {
		return err
	}
	overlay, err := connectOverlay(locals[0].Prefix.Addr(), pods, mtu, peers)
	problems := []error{err}
	for family, within := range cluster {
		var routes []netlink.Route
		for _, peer := range peers {
			switch dst := address.IPNet(peer.Pods); {
			case !within.Overlaps(peer.Pods):
			case peer.Gateway.IsValid():
				routes = append(routes, netlink.Route{Dst: dst, LinkIndex: locals[family].Index, Gw: peer.Gateway.AsSlice()})
			case overlay != 0:
				routes = append(routes, netlink.Route{Dst: dst, LinkIndex: overlay, Gw: overlayAddress(peer.Pods).AsSlice(), Flags: int(netlink.FLAG_ONLINK)})
			}
		}
		problems = append(problems, syncRoutes(within, routes))
	}
	return errors.Join(problems...)
}

// connectOverlay keeps the VXLAN link, and with it an open UDP port, only while a peer needs it.
func connectOverlay(local netip.Addr, pods []netip.Prefix, mtu int, peers []Peer) (index int, err error) {
	remote := slices.DeleteFunc(slices.Clone(peers), func(p Peer) bool { return p.Gateway.IsValid() })
	if len(remote) == 0 {
		return 0, removeVXLAN()
	}
	if index, err = ensureVXLAN(local, pods, mtu); err != nil {
		return 0, err
	}
	return index, syncNeighbours(index, remote)
}

// RouteServices gives a service range a route if nothing else does. The kernel wants one
// before kube-proxy's rules can rewrite the destination, and a host may have no default route.
func RouteServices(locals []address.Local, services netip.Prefix) error {
	all, err := listRoutes(services)
	if err != nil {
		return err
	}
	covered := slices.ContainsFunc(all, func(r netlink.Route) bool {
		dst := address.Prefix(r.Dst)
		return r.Protocol != netnames.RouteProtocol && r.Type == unix.RTN_UNICAST && dst.Bits() <= services.Bits() && dst.Contains(services.Addr())
	})
	if covered {
		return syncRoutes(services, nil)
	}
	for _, local := range locals {
		if local.Prefix.Addr().Is6() == services.Addr().Is6() {
			return syncRoutes(services, []netlink.Route{{
				Dst: address.IPNet(services), LinkIndex: local.Index, Src: local.Prefix.Addr().AsSlice(), Scope: netlink.SCOPE_LINK,
			}})
		}
	}
	// A host without an address of this family has one on the pods' bridge, once that is there.
	bridge, err := findLink(netnames.Bridge)
	if bridge == nil || bridge.Attrs().Flags&net.FlagUp == 0 {
		return err
	}
	return syncRoutes(services, []netlink.Route{{Dst: address.IPNet(services), LinkIndex: bridge.Attrs().Index, Scope: netlink.SCOPE_LINK}})
}

func netlinkFamily(prefix netip.Prefix) int {
	if prefix.Addr().Is6() {
		return netlink.FAMILY_V6
	}
	return netlink.FAMILY_V4
}

func listRoutes(like netip.Prefix) ([]netlink.Route, error) {
	return address.Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlinkFamily(like)) })
}

// syncRoutes makes want the only routes of ours inside a range.
func syncRoutes(within netip.Prefix, want []netlink.Route) error {
	have, err := listRoutes(within)
	if err != nil {
		return err
	}
	have = slices.DeleteFunc(have, func(r netlink.Route) bool {
		return r.Protocol != netnames.RouteProtocol || !within.Contains(address.Prefix(r.Dst).Addr())
	})
	var problems []error
	for _, route := range have {
		if !slices.ContainsFunc(want, func(r netlink.Route) bool { return address.Prefix(r.Dst) == address.Prefix(route.Dst) }) {
			stale := netlink.Route{Dst: route.Dst, Protocol: route.Protocol, Scope: route.Scope}
			problems = append(problems, netlink.RouteDel(&stale))
		}
	}
	for _, route := range want {
		if slices.ContainsFunc(have, func(r netlink.Route) bool { return sameRoute(r, route) }) {
			continue
		}
		route.Protocol = netnames.RouteProtocol
		if err := netlink.RouteReplace(&route); err != nil {
			problems = append(problems, fmt.Errorf("add the route to %s: %w", route.Dst, err))
		}
	}
	return errors.Join(problems...)
}

func sameRoute(a, b netlink.Route) bool {
	return address.Prefix(a.Dst) == address.Prefix(b.Dst) && a.LinkIndex == b.LinkIndex && a.Gw.Equal(b.Gw) && a.Src.Equal(b.Src)
}
