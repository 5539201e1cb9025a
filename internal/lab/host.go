package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/lab/hostinit"
	"atoll.dev/atoll/internal/lab/network"
)

// HostSpec describes a host.
type HostSpec struct {
	// Name is also the host name.
	Name string
	// Segment 0 is 192.0.2.0/24, 1 is 198.51.100.0/24 and 2 is 203.0.113.0/24.
	Segment network.Segment
	// Address defaults to the segment's first free one from .10 up.
	Address netip.Addr
	// Families adds an IPv6 address on Segment, or leaves that alone.
	Families network.Families
	// DefaultRoute points one at the router. A lab with egress always does.
	DefaultRoute bool
	// RestartDaemon starts the daemon again whenever it ends without having been stopped.
	RestartDaemon bool
	// System makes a host with an init system. Without it the host is bare: it has the executable and nothing else.
	System System
	// NAT makes eth0 a card that has the default route and leads nowhere, with the same address
	// on every host: network.NATAddress. The card on Segment is then eth1.
	NAT bool
	// Further cards follow the one on Segment.
	Further []Card
}

// Card is a host's connection to one more segment.
type Card struct {
	Segment network.Segment
	// Address defaults as in HostSpec.
	Address netip.Addr
}

// Host is a handle on one of a lab's hosts.
type Host struct {
	lab  *Lab
	name string
	dir  hostDir
}

// AddHost makes a host and boots it.
func (l *Lab) AddHost(ctx context.Context, spec HostSpec) (*Host, error) {
	if err := checkName("host", spec.Name); err != nil {
		return nil, err
	}
	h := l.hostHandle(spec.Name)
	err := l.locked(ctx, func(rec *record) error {
		if rec.host(spec.Name) != nil {
			return fmt.Errorf("host %s %w in lab %s", spec.Name, ErrExists, l.name)
		}
		wiring, err := spec.wire(rec)
		if err != nil {
			return err
		}
		if err := h.makeDisk(ctx, spec, rec.Egress); err != nil {
			return err
		}
		rec.Hosts = append(rec.Hosts, hostRecord{Name: spec.Name, Wiring: wiring, Init: spec.System.Init, RestartDaemon: spec.RestartDaemon})
		if err := l.save(rec); err != nil {
			return err
		}
		return h.start(ctx, rec)
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

func (spec HostSpec) wire(rec *record) (network.Wiring, error) {
	if spec.NAT && (spec.DefaultRoute || rec.Egress) {
		return network.Wiring{}, errors.New("the default route of a host with NAT leads nowhere, so it can have neither DefaultRoute nor egress")
	}
	var cables []network.Cable
	for _, card := range append([]Card{{spec.Segment, spec.Address}}, spec.Further...) {
		if slices.ContainsFunc(cables, func(c network.Cable) bool { return c.Segment == card.Segment }) {
			return network.Wiring{}, fmt.Errorf("a host can have only one card on segment %d", card.Segment)
		}
		cable, err := network.NewCable(card.Segment, card.Address, append(rec.cables(), cables...))
		if err != nil {
			return network.Wiring{}, err
		}
		cables = append(cables, cable)
	}
	cables[0].DefaultRoute = spec.DefaultRoute || rec.Egress
	return network.Wiring{NAT: spec.NAT, Cable: cables[0], Further: cables[1:], Families: spec.Families}, nil
}

func (h *Host) makeDisk(ctx context.Context, spec HostSpec, egress bool) error {
	bare := spec.System == System{}
	if !bare {
		if err := h.installSystem(ctx, spec.System); err != nil {
			return err
		}
	}
	if bare || spec.System.WithExecutable {
		if err := h.linkExecutable(); err != nil {
			return err
		}
	}
	if !egress {
		return nil
	}
	return h.WriteFile("/etc/resolv.conf", fmt.Appendf(nil, "nameserver %s\n", spec.Segment.Router()), 0o644)
}

func (h *Host) linkExecutable() error {
	executable := filepath.Join(h.dir.root(), hostinit.Executable)
	if err := durable.MkdirAll(filepath.Dir(executable), 0o755); err != nil {
		return err
	}
	// Hosts share one file, and so its pages in memory.
	if err := os.Link(h.lab.dir.executable(), executable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Host finds a host by name.
func (l *Lab) Host(name string) (*Host, error) {
	var names []string
	for _, h := range l.Hosts() {
		if h.name == name {
			return h, nil
		}
		names = append(names, h.name)
	}
	return nil, fmt.Errorf("host %q %w in lab %s, which has: %s", name, ErrNotFound, l.name, strings.Join(names, ", "))
}

// Hosts lists the hosts in the order in which they were added.
func (l *Lab) Hosts() []*Host {
	var hosts []*Host
	for _, h := range l.latest.Load().Hosts {
		hosts = append(hosts, l.hostHandle(h.Name))
	}
	return hosts
}

func (l *Lab) hostHandle(name string) *Host { return &Host{lab: l, name: name, dir: l.dir.host(name)} }

// Name is the host's name.
func (h *Host) Name() string { return h.name }

// Init is the host's init system. It is empty for a bare host.
func (h *Host) Init() Init { return h.recorded().Init }

// Address is the host's address on HostSpec.Segment.
func (h *Host) Address() netip.Addr { return h.recorded().Cable.Address }

// IPv6Address is the one that a host has there if HostSpec.Families says so.
func (h *Host) IPv6Address() netip.Addr { return h.recorded().Cable.Segment.IPv6(h.Address()) }

// Addresses lists Address, and then those of HostSpec.Further.
func (h *Host) Addresses() []netip.Addr { return network.Addresses(h.recorded().Cables()) }

// RouterPort is the interface in the router that the host is plugged into. Taking it down cuts the host off.
func (h *Host) RouterPort() string { return h.recorded().Cable.Port() }

// SetAddress gives the host another address on its segment, as a new DHCP lease would. The host may be stopped.
func (h *Host) SetAddress(ctx context.Context, address netip.Addr) error {
	return h.locked(ctx, func(rec *record) (err error) {
		host := rec.host(h.name)
		cable := &host.Cable
		old := cable.Address
		if address == old {
			return nil
		}
		if cable.Address, err = cable.Segment.Lease(address, network.Addresses(rec.cables())); err != nil {
			return err
		}
		if err := h.lab.save(rec); err != nil {
			return err
		}
		return unlessStopped(h.InNetwork(func() error { return host.Readdress(old) }))
	})
}

func (h *Host) recorded() hostRecord {
	if rec := h.lab.latest.Load().host(h.name); rec != nil {
		return *rec
	}
	return hostRecord{}
}

// locked gives fn the lab to itself, and a record that has this host.
func (h *Host) locked(ctx context.Context, fn func(*record) error) error {
	return h.lab.locked(ctx, func(rec *record) error {
		if rec.host(h.name) == nil {
			return fmt.Errorf("host %s %w in lab %s", h.name, ErrNotFound, h.lab.name)
		}
		return fn(rec)
	})
}

func unlessStopped(err error) error {
	if errors.Is(err, ErrNotRunning) {
		return nil
	}
	return err
}
