package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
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
	// DefaultRoute points one at the router. A lab with egress always does.
	DefaultRoute bool
	// RestartDaemon starts the daemon again whenever it ends without having been stopped.
	RestartDaemon bool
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
		address, err := spec.Segment.Lease(spec.Address, rec.addresses())
		if err != nil {
			return err
		}
		if err := h.makeDisk(spec.Segment, rec.Egress); err != nil {
			return err
		}
		cable := network.Cable{Number: len(rec.Hosts) + 1, Segment: spec.Segment, Address: address, DefaultRoute: spec.DefaultRoute || rec.Egress}
		rec.Hosts = append(rec.Hosts, hostRecord{Name: spec.Name, Cable: cable, RestartDaemon: spec.RestartDaemon})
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

func (h *Host) makeDisk(segment network.Segment, egress bool) error {
	executable := filepath.Join(h.dir.root(), hostinit.Executable)
	if err := durable.MkdirAll(filepath.Dir(executable), 0o755); err != nil {
		return err
	}
	// Hosts share one file, and so its pages in memory.
	if err := os.Link(h.lab.dir.executable(), executable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if !egress {
		return nil
	}
	return h.WriteFile("/etc/resolv.conf", fmt.Appendf(nil, "nameserver %s\n", segment.Router()), 0o644)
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

// Address is the address of the host's eth0.
func (h *Host) Address() netip.Addr { return h.recorded().Cable.Address }

// RouterPort is the interface in the router that the host is plugged into. Taking it down cuts the host off.
func (h *Host) RouterPort() string { return h.recorded().Cable.Port() }

// SetAddress gives the host another address on its segment, as a new DHCP lease would. The host may be stopped.
func (h *Host) SetAddress(ctx context.Context, address netip.Addr) error {
	return h.locked(ctx, func(rec *record) (err error) {
		cable := &rec.host(h.name).Cable
		old := cable.Address
		if address == old {
			return nil
		}
		if cable.Address, err = cable.Segment.Lease(address, rec.addresses()); err != nil {
			return err
		}
		if err := h.lab.save(rec); err != nil {
			return err
		}
		return unlessStopped(h.InNetwork(func() error { return cable.Readdress(old) }))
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
