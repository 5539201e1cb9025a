package rollout

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/rollout/machine"
)

// QEMU and VirtualBox give this address to every guest, and nothing outside reaches it.
var guestAddress = netip.MustParseAddr("10.0.2.15")

// staying reports whether the host is known, and will be part of the cluster.
func (h *HostFacts) staying() bool { return h.known() && !h.Reset }

func (f *Facts) controllers() []*HostFacts {
	return filter(f.Hosts, func(h *HostFacts) bool { return h.staying() && h.IsController() })
}

// front returns the host:port at which nodes look for the API, if that is no controller's own, and the field that gives it.
func (f *Facts) front() (hostPort, field string) {
	switch addr := f.Settings.Address; {
	case f.Settings.External != "" && len(f.Settings.Virtual) > 0:
		// It may be a virtual IP, or a name for one, which nobody holds before a controller runs.
	case f.Settings.External != "":
		return f.Settings.External, "externalAddress"
	case addr.IsValid() && !slices.ContainsFunc(f.controllers(), func(h *HostFacts) bool { _, own := h.address(addr); return own }):
		return netip.AddrPortFrom(addr, f.Settings.APIPort).String(), "address"
	}
	return "", ""
}

// ports lists what one host must reach on a controller that has addr.
func (f *Facts) ports(from, to *HostFacts, addr netip.Addr) []netip.AddrPort {
	var ports []uint16
	if from != to && from.RunsPods() {
		ports = append(ports, f.Settings.NodePorts...)
	}
	if from != to && from.IsController() {
		ports = append(ports, f.Settings.PeerPorts...)
	}
	targets := make([]netip.AddrPort, len(ports))
	for i, port := range ports {
		targets[i] = netip.AddrPortFrom(addr, port)
	}
	return targets
}

func (h *HostFacts) address(addr netip.Addr) (machine.Address, bool) {
	i := slices.IndexFunc(h.Machine.Addresses, func(a machine.Address) bool { return a.Addr() == addr })
	if i < 0 {
		return machine.Address{}, false
	}
	return h.Machine.Addresses[i], true
}

// twin returns another host that has the address too.
func (f *Facts) twin(h *HostFacts, addr netip.Addr) *HostFacts {
	for _, other := range f.Hosts {
		if _, has := other.address(addr); has && other != h {
			return other
		}
	}
	return nil
}

// declaredAddress returns the address that the file gives a host, and the field that does.
func (f *Facts) declaredAddress(h *HostFacts) (netip.Addr, string) {
	if addr, err := netip.ParseAddr(h.PrivateAddress); err == nil {
		return addr, "privateAddress"
	}
	if h.NodeIP().IsValid() {
		return h.NodeIP(), "installFlags"
	}
	// spec.api.address may also be another machine's that forwards to this one.
	if _, own := h.address(f.Settings.Address); own && h.IsController() {
		return f.Settings.Address, "privateAddress"
	}
	return netip.Addr{}, ""
}

// candidates returns the addresses that could stand for a host, the likeliest first, or else why there is none.
func (f *Facts) candidates(h *HostFacts) ([]machine.Address, *Problem) {
	if addr, field := f.declaredAddress(h); addr.IsValid() {
		found, has := h.address(addr)
		switch twin := f.twin(h, addr); {
		case addr.Is6() != f.Settings.IPv6:
			return nil, problem(h, field, "%s is not of the cluster's primary IP family; give an address that is, or set network.primaryAddressFamily in a dual-stack config", addr)
		case !has:
			return nil, problem(h, field, "%s is no address of this host, which has %s; set privateAddress to the one on the cluster's network", addr, listAddresses(h))
		case twin != nil:
			return nil, problem(h, field, "%s has the address %s too; set privateAddress to one that only this host has, out of %s", twin.Label(), addr, listAddresses(h))
		case h.PrivateInterface != "" && found.Interface != "" && found.Interface != h.PrivateInterface:
			return nil, problem(h, "privateInterface", "%s is on %s and not on %s; correct privateInterface or privateAddress", addr, found.Interface, h.PrivateInterface)
		}
		return []machine.Address{found}, nil
	}
	usable := filter(h.Machine.Addresses, func(a machine.Address) bool {
		return a.Addr().Is6() == f.Settings.IPv6 && f.twin(h, a.Addr()) == nil && !f.Settings.Pods.Contains(a.Addr()) && !slices.Contains(f.Settings.Virtual, a.Addr().String()) &&
			(a.Interface == h.PrivateInterface || h.PrivateInterface == "" && a.Usable())
	})
	if i := slices.IndexFunc(usable, func(a machine.Address) bool { return a.Addr() == h.Installed.Address }); i >= 0 {
		return usable[i : i+1], nil
	}
	usable = filter(usable, func(a machine.Address) bool { return !a.Secondary })
	switch {
	case len(usable) > 0:
		slices.SortStableFunc(usable, func(a, b machine.Address) int { return f.merit(b) - f.merit(a) })
		return usable, nil
	case h.PrivateInterface != "":
		return nil, problem(h, "privateInterface", "%s has no address that only this host has, outside the pod range; the host has %s", h.PrivateInterface, listAddresses(h))
	}
	return nil, problem(h, "privateAddress", "the host has no address of the cluster's IP family that only it has, outside the pod range, among %s; give it one on the cluster's network", listAddresses(h))
}

// merit weighs an address by what speaks for it. Each reason outweighs all that follow.
func (f *Facts) merit(a machine.Address) (merit int) {
	for _, reason := range []bool{
		a.Addr() != guestAddress,
		!slices.ContainsFunc(f.Hosts, func(other *HostFacts) bool { return other.staying() && !other.onSegment(a.Prefix) }),
		a.Addr().IsPrivate(),
		a.DefaultRoute,
	} {
		if merit *= 2; reason {
			merit++
		}
	}
	return merit
}

func (h *HostFacts) onSegment(segment netip.Prefix) bool {
	return slices.ContainsFunc(h.Machine.Addresses, func(a machine.Address) bool { return segment.Contains(a.Addr()) })
}

// chooseAddress returns a host's address and the reason for it. peer is the first controller's, if that is chosen.
func (f *Facts) chooseAddress(h *HostFacts, peer netip.Addr) (netip.Addr, string, *Problem) {
	candidates, fault := f.candidates(h)
	if fault != nil {
		return netip.Addr{}, "", fault
	}
	best := candidates[0]
	if addr, _ := f.declaredAddress(h); addr.IsValid() {
		return addr, "the file gives it", nil
	}
	switch {
	case h.PrivateInterface != "":
		return best.Addr(), "it is on " + h.PrivateInterface, nil
	case best.Addr() == h.Installed.Address:
		return best.Addr(), "the host has been using it", nil
	case len(candidates) == 1:
		return best.Addr(), "no other is this host's alone", nil
	}
	if reached := filter(candidates, func(a machine.Address) bool { return f.reachedByAll(h, a.Addr()) }); len(reached) > 0 {
		candidates = reached
	}
	if near := filter(candidates, func(a machine.Address) bool { return a.Prefix.Contains(peer) }); len(near) > 0 {
		return near[0].Addr(), "it is on the controller's segment", nil
	}
	if len(candidates) == 1 {
		return candidates[0].Addr(), "the other hosts reach no other", nil
	}
	return candidates[0].Addr(), "it is the likeliest of " + listAddresses(h) + "; privateInterface chooses another", nil
}

func (f *Facts) reachedByAll(to *HostFacts, addr netip.Addr) bool {
	for _, from := range f.Hosts {
		if slices.ContainsFunc(f.ports(from, to, addr), func(target netip.AddrPort) bool { return from.Reach[target] == Silent }) {
			return false
		}
	}
	return true
}

func listAddresses(h *HostFacts) string {
	var list []string
	for _, a := range h.Machine.Addresses {
		if a.Usable() {
			list = append(list, fmt.Sprintf("%s (%s)", a.Addr(), cmp.Or(a.Interface, "interface unknown")))
		}
	}
	return cmp.Or(strings.Join(list, ", "), "none")
}
