package reset

import (
	"crypto/sha512"
	"errors"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/netnames"
)

func (n *node) removeNetwork() error {
	return errors.Join(n.removeLinks(), removeRoutes(), removeTables(isOwnTable), n.removeHostPorts())
}

// consistently repeats a listing that a change interrupted, as dying pods cause many.
func consistently[T any](list func() ([]T, error)) ([]T, error) {
	items, err := list()
	for tries := 0; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 20; tries++ {
		items, err = list()
	}
	return items, err
}

func (n *node) removeLinks() error {
	links, err := consistently(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("list the network links: %w", err)
	}
	// The bandwidth plugin names a pod's shaping device like this.
	shapers := map[string]bool{}
	for id := range n.containers {
		shapers[fmt.Sprintf("bwp%x", sha512.Sum512([]byte(netnames.Network+id)))[:unix.IFNAMSIZ-1]] = true
	}
	var bridge netlink.Link
	for _, link := range links {
		if link.Attrs().Name == netnames.Bridge && link.Type() == "bridge" {
			bridge = link
		}
	}
	var errs []error
	for _, link := range links {
		name, kind := link.Attrs().Name, link.Type()
		ofPod := kind == "veth" && strings.HasPrefix(name, "veth") && bridge != nil && link.Attrs().MasterIndex == bridge.Attrs().Index
		if ofPod || kind == "ifb" && shapers[name] || kind == "vxlan" && name == netnames.VXLAN {
			errs = append(errs, removeLink(link))
		}
	}
	// The bridge is what shows the pods' links to be ours.
	if err := errors.Join(errs...); err != nil || bridge == nil {
		return err
	}
	return removeLink(bridge)
}

func removeLink(link netlink.Link) error {
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete link %s: %w", link.Attrs().Name, err)
	}
	return nil
}

func removeRoutes() error {
	routes, err := consistently(func() ([]netlink.Route, error) {
		inAnyTable := &netlink.Route{Protocol: netnames.RouteProtocol, Table: unix.RT_TABLE_UNSPEC}
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, inAnyTable, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return fmt.Errorf("list the routes: %w", err)
	}
	var errs []error
	for _, route := range routes {
		// The kernel refuses to be given back state flags such as linkdown.
		route.Flags = 0
		if err := netlink.RouteDel(&route); err != nil && !errors.Is(err, unix.ESRCH) {
			errs = append(errs, fmt.Errorf("delete the route to %s: %w", route.Dst, err))
		}
	}
	return errors.Join(errs...)
}
