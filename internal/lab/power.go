package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"atoll.dev/atoll/internal/host/wipe"
	"atoll.dev/atoll/internal/lab/cgroup"
	"atoll.dev/atoll/internal/lab/hostinit"
	"atoll.dev/atoll/internal/lab/network"
)

// Running reports whether the host is switched on.
func (h *Host) Running() bool {
	_, err := h.dir.initPID(context.Background())
	return err == nil
}

// Start boots the host, and its daemon if it has had one. It also works after the keeper
// died or the machine rebooted, and does nothing to a running host.
func (h *Host) Start(ctx context.Context) error {
	return h.locked(ctx, func(rec *record) error { return h.start(ctx, rec) })
}

// Stop cuts the host's power: every process is killed, and only the disk stays.
func (h *Host) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	return h.locked(ctx, func(rec *record) error { return h.powerOff(ctx, rec.host(h.name).Wiring) })
}

// Remove cuts the host's power and deletes its disk. Its name and addresses are then free.
func (h *Host) Remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	return h.locked(ctx, func(rec *record) error {
		if err := h.powerOff(ctx, rec.host(h.name).Wiring); err != nil {
			return err
		}
		if err := wipe.Tree(ctx, string(h.dir)); err != nil {
			return err
		}
		rec.Hosts = slices.DeleteFunc(rec.Hosts, func(host hostRecord) bool { return host.Name == h.name })
		return h.lab.save(rec)
	})
}

func (h *Host) start(ctx context.Context, rec *record) error {
	if err := h.lab.ensureKeeper(ctx, rec); err != nil {
		return err
	}
	if h.Running() {
		return nil
	}
	host := rec.host(h.name)
	if err := h.boot(ctx, host); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
		defer cancel()
		return errors.Join(fmt.Errorf("boot host %s: %w", h.name, err), h.powerOff(ctx, host.Wiring))
	}
	return nil
}

func (h *Host) boot(ctx context.Context, host *hostRecord) error {
	group, err := h.cgroup()
	if err != nil {
		return err
	}
	// A host whose process 1 was killed has left its groups behind.
	if err := group.Destroy(ctx); err != nil {
		return err
	}
	if err := group.Make(); err != nil {
		return err
	}
	config := hostinit.Config{Hostname: h.name, Root: h.dir.root(), Socket: h.dir.socket(), LogFile: h.dir.log(), Cgroup: group}
	if _, _, err := h.lab.askKeeper(ctx, keeperRequest{Boot: &config}); err != nil {
		return err
	}
	err = withNamespaces(h.dir.initPID, []string{"net"}, func(_ int, namespaces []*os.File) error {
		return h.lab.InRouter(func() error { return host.Plug(namespaces[0]) })
	})
	if err != nil {
		return err
	}
	if err := h.InNetwork(host.Configure); err != nil {
		return err
	}
	if host.Init != "" {
		return h.launchInit(ctx, host.Init)
	}
	if host.Daemon == nil {
		return nil
	}
	return h.launchDaemon(ctx, host)
}

// launchInit returns once the init system is process 1, which is before its services run.
func (h *Host) launchInit(ctx context.Context, init Init) error {
	if _, _, err := h.dir.askInit(ctx, hostinit.Request{HandOver: string(init)}); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) {
		pid, err := h.dir.initPID(ctx)
		if err != nil {
			return false, fmt.Errorf("%s did not start; see %s: %w", init, h.LogFile(), err)
		}
		process, alive := inspect(pid)
		return alive && process.Args[0] != hostinit.Role, nil
	})
}

func (h *Host) powerOff(ctx context.Context, wiring network.Wiring) error {
	// The cable goes first: a host that loses power does not get to close its connections.
	if err := unlessStopped(h.lab.InRouter(wiring.Unplug)); err != nil {
		return err
	}
	group, err := h.cgroup()
	if err != nil {
		return err
	}
	return group.Destroy(ctx)
}

// Limit holds a running host, with its pods and its page cache, to some cores and bytes of memory until it stops.
func (h *Host) Limit(cores int, bytes int64) error {
	group, err := h.cgroup()
	if err != nil {
		return err
	}
	return group.Limit(cores, bytes)
}

func (h *Host) cgroup() (cgroup.Group, error) {
	group, err := h.lab.dir.findCgroup()
	return group.Child("host-" + h.name), err
}
