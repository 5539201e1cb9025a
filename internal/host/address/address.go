// Package address chooses the one address that stands for this host in the cluster.
package address

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
)

// Local is an IPv4 address on one of the host's interfaces.
type Local struct {
	// Prefix holds the address and the length of its segment.
	Prefix    netip.Prefix
	Interface string
	Index     int
	MTU       int
	// Secondary addresses are usually virtual IPs, which move between hosts.
	Secondary bool
	Up        bool
}

// Network is what the choice depends on.
type Network struct {
	Addresses []Local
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
	// Remembered is the choice of an earlier start.
	Remembered netip.Addr
	// Peer is a controller that this host must reach.
	Peer netip.Addr
}

// Choice is the host's address and why it was taken.
type Choice struct {
	Addr   netip.Addr
	Reason string
}

// Interfaces of container runtimes and hypervisors carry the same addresses on every host.
var virtualInterface = regexp.MustCompile(
	`^(atoll|docker|br-[0-9a-f]{12}$|veth|virbr|cni|podman|lxcbr|lxdbr|cali|cilium|flannel|kube-|vxlan\.|tunl|nodelocaldns)`)

// Usable reports whether other hosts could know this host by the address.
func (l Local) Usable() bool {
	return l.Up && !virtualInterface.MatchString(l.Interface) && l.Prefix.Addr().IsGlobalUnicast()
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
	if local, ok := n.Find(h.Remembered); ok {
		return Choice{h.Remembered, "chosen at an earlier start, and still on " + local.Interface}, nil
	}
	if h.Peer.IsValid() {
		source, _ := n.Source(h.Peer)
		if local, ok := n.Find(source); ok && local.Usable() {
			return Choice{source, fmt.Sprintf("the route to the controller %s starts there", h.Peer)}, nil
		}
	}
	own := func(l Local) bool { return l.Usable() && !l.Secondary }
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
	return Choice{}, errors.New("this host has no IPv4 address but loopback and container bridges; bring an interface up and give it one (no route or gateway is needed)")
}

// Recall chooses the address of the real host, minding the one remembered in file.
func Recall(file string, h Hints) (Choice, error) {
	network, err := Observe()
	if err != nil {
		return Choice{}, err
	}
	// The file is derived: when it is missing or damaged, the choice is made again.
	if text, err := os.ReadFile(file); err == nil {
		h.Remembered, _ = netip.ParseAddr(strings.TrimSpace(string(text)))
	}
	return network.Choose(h)
}

// Settle is Recall that remembers its choice for the next start.
func Settle(file string, h Hints) (Choice, error) {
	choice, err := Recall(file, h)
	if err != nil {
		return choice, err
	}
	return choice, durable.WriteFile(file, []byte(choice.Addr.String()+"\n"), 0o644)
}
