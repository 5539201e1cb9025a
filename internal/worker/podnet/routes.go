package podnet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/netnames"
)

// Connect makes the links and routes by which this node's pods and its peers' reach each other.
func Connect(local address.Local, cluster, pods netip.Prefix, mtu int, peers []Peer) error {
	if err := ensureBridge(pods, mtu); err != nil {
		return err
	}
	overlay, overlayErr := connectOverlay(local.Prefix.Addr(), pods, mtu, peers)
	var routes []netlink.Route
	for _, peer := range peers {
		route := netlink.Route{Dst: address.IPNet(peer.Pods), LinkIndex: local.Index, Gw: peer.Address.AsSlice()}
		if !peer.Direct {
			if overlay == 0 {
				continue
			}
			route.LinkIndex, route.Gw, route.Flags = overlay, peer.Pods.Addr().AsSlice(), int(netlink.FLAG_ONLINK)
		}
		routes = append(routes, route)
	}
	return errors.Join(overlayErr, syncRoutes(cluster, routes))
}

// connectOverlay keeps the VXLAN link, and with it an open UDP port, only while a peer needs it.
func connectOverlay(local netip.Addr, pods netip.Prefix, mtu int, peers []Peer) (index int, err error) {
	remote := slices.DeleteFunc(slices.Clone(peers), func(p Peer) bool { return p.Direct })
	if len(remote) == 0 {
		return 0, removeVXLAN()
	}
	if index, err = ensureVXLAN(local, pods, mtu); err != nil {
		return 0, err
	}
	return index, syncNeighbours(index, remote)
}

// RouteServices gives the service range a route if nothing else does. The kernel wants one
// before kube-proxy's rules can rewrite the destination, and a host may have no default route.
func RouteServices(local address.Local, services netip.Prefix) error {
	all, err := listRoutes()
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
	return syncRoutes(services, []netlink.Route{{
		Dst: address.IPNet(services), LinkIndex: local.Index, Src: local.Prefix.Addr().AsSlice(), Scope: netlink.SCOPE_LINK,
	}})
}

func listRoutes() ([]netlink.Route, error) {
	return address.Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
}

// syncRoutes makes want the only routes of ours inside a range.
func syncRoutes(within netip.Prefix, want []netlink.Route) error {
	have, err := listRoutes()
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
