// Package address chooses the one address that stands for this host in the cluster.
package address

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
)

// Local is an address on one of the host's interfaces.
type Local struct {
	// Prefix holds the address and the length of its segment.
	Prefix    netip.Prefix
	Interface string
	Index     int
	MTU       int
	// Secondary addresses are usually virtual IPs, which move between hosts. In IPv6 they are the deprecated ones: they work, but are not chosen anew.
	Secondary bool
	Up        bool
}

// Network is what the choice depends on.
type Network struct {
	// Addresses has the IPv4 ones first. Of IPv6 it has only the lasting global ones.
	Addresses []Local
	// Interfaces names all links, with an address or without.
	Interfaces []string
	// Source returns the address that the host would send from to reach a destination.
	Source func(destination netip.Addr) (netip.Addr, bool)
	// DefaultInterface is the index of the default route's interface, or 0.
	DefaultInterface int
}

// Hints steer the choice. Each is optional.
type Hints struct {
	// Configured is the user's choice, and Setting says where it was made.
	Configured netip.Addr
	Setting    string
	// Remembered is the choice of an earlier start, and Interface is where that address was.
	Remembered netip.Addr
	Interface  string
	// Peer is a controller that this host must reach.
	Peer netip.Addr
	// Like is any address of the family that the cluster needs.
	Like netip.Addr
}

// wantsIPv6 is false without a hint, unless the host has no other way.
func (n Network) wantsIPv6(h Hints) bool {
	if like := cmp.Or(h.Like, h.Remembered, h.Peer); like.IsValid() {
		return like.Is6()
	}
	first, _ := n.first(Local.Usable)
	return first.Prefix.Addr().Is6()
}

// Sibling returns the address of the other family on the interface that has addr.
func (n Network) Sibling(addr netip.Addr) (Local, bool) {
	own, found := n.Find(addr)
	return n.first(func(l Local) bool {
		return found && l.Index == own.Index && l.Prefix.Addr().Is6() != addr.Is6() && l.Usable() && !l.Secondary
	})
}

// Choice is the host's address and why it was taken.
type Choice struct {
	Addr   netip.Addr
	Reason string
}

// ErrNotYet says that the interface which had the host's address is there, but has none. Moving
// to another would strand the hosts that know this one, only because DHCP was slow for once.
var ErrNotYet = errors.New("has no address yet")

// Interfaces of container runtimes and hypervisors carry the same addresses on every host.
var virtualInterface = regexp.MustCompile(
	`^(atoll|docker|br-[0-9a-f]{12}$|veth|virbr|cni|podman|lxcbr|lxdbr|cali|cilium|flannel|kube-|vxlan\.|tunl|nodelocaldns)`)

// IsVirtual reports whether an interface belongs to a container runtime or a hypervisor.
func IsVirtual(name string) bool { return virtualInterface.MatchString(name) }

// Usable reports whether other hosts could know this host by the address.
func (l Local) Usable() bool {
	return l.Up && !IsVirtual(l.Interface) && l.Prefix.Addr().IsGlobalUnicast()
}

// Find returns the interface address equal to addr.
func (n Network) Find(addr netip.Addr) (Local, bool) {
	return n.first(func(l Local) bool { return l.Prefix.Addr() == addr })
}

func (n Network) first(match func(Local) bool) (Local, bool) {
	if i := slices.IndexFunc(n.Addresses, match); i >= 0 {
		return n.Addresses[i], true
	}
	return Local{}, false
}

// Choose picks the address without changing anything.
func (n Network) Choose(h Hints) (Choice, error) {
	if h.Configured.IsValid() {
		return Choice{h.Configured, "set by " + h.Setting}, nil
	}
	ipv6, family := n.wantsIPv6(h), "IPv4"
	if ipv6 {
		family = "IPv6"
	}
	n.Addresses = slices.DeleteFunc(slices.Clone(n.Addresses), func(l Local) bool { return l.Prefix.Addr().Is6() != ipv6 })
	if local, ok := n.Find(h.Remembered); ok {
		return Choice{h.Remembered, "chosen at an earlier start, and still on " + local.Interface}, nil
	}
	own := func(l Local) bool { return l.Usable() && !l.Secondary }
	if l, ok := n.first(func(l Local) bool { return own(l) && l.Interface == h.Interface }); ok {
		return Choice{l.Prefix.Addr(), fmt.Sprintf("it has taken the place of %s on %s", h.Remembered, l.Interface)}, nil
	}
	if slices.Contains(n.Interfaces, h.Interface) {
		return Choice{}, fmt.Errorf("%s, which had this host's address %s, %w", h.Interface, h.Remembered, ErrNotYet)
	}
	if h.Peer.IsValid() {
		source, _ := n.Source(h.Peer)
		if local, ok := n.Find(source); ok && local.Usable() {
			return Choice{source, fmt.Sprintf("the route to the controller %s starts there", h.Peer)}, nil
		}
	}
	// A lone /32 beside a real segment is most often a virtual IP.
	segment := func(l Local) bool { return own(l) && !l.Prefix.IsSingleIP() }
	for _, fit := range []func(Local) bool{segment, own} {
		if l, ok := n.first(func(l Local) bool { return fit(l) && l.Index == n.DefaultInterface }); ok {
			return Choice{l.Prefix.Addr(), l.Interface + " has the default route"}, nil
		}
	}
	for _, fit := range []func(Local) bool{segment, own} {
		if l, ok := n.first(fit); ok {
			return Choice{l.Prefix.Addr(), l.Interface + " is the first interface with an address"}, nil
		}
	}
	return Choice{}, fmt.Errorf("this host has no %s address but loopback and container bridges; bring an interface up and give it one (no route or gateway is needed)", family)
}
