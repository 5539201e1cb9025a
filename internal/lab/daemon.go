package lab

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"atoll.dev/atoll/internal/lab/control"
	"atoll.dev/atoll/internal/lab/hostinit"
)

// DaemonStatus is the state of a host's daemon.
type DaemonStatus = hostinit.Status

// StartDaemon runs the host's executable with args, now and at every later boot.
func (h *Host) StartDaemon(ctx context.Context, args ...string) error {
	return h.locked(ctx, func(rec *record) error {
		host := rec.host(h.name)
		host.Daemon = append([]string{}, args...)
		if err := h.launchDaemon(ctx, host); err != nil {
			return err
		}
		return h.lab.save(rec)
	})
}

// DaemonArgs are the arguments last given to StartDaemon.
func (h *Host) DaemonArgs() []string { return slices.Clone(h.recorded().Daemon) }

// StopDaemon sends SIGTERM to the daemon alone and waits for it to end. The next boot starts it again.
func (h *Host) StopDaemon(ctx context.Context) error {
	_, err := h.awaitExit(ctx, hostinit.Request{Signal: syscall.SIGTERM, StayDown: true})
	return err
}

// KillDaemon sends SIGKILL to the daemon alone and waits for it to end.
func (h *Host) KillDaemon(ctx context.Context) error {
	_, err := h.awaitExit(ctx, hostinit.Request{Signal: syscall.SIGKILL})
	return err
}

// WaitDaemon waits for the daemon to end, if it is running, and returns its last exit code.
func (h *Host) WaitDaemon(ctx context.Context) (int, error) {
	status, err := h.awaitExit(ctx, hostinit.Request{})
	if err == nil && status.Exits == 0 {
		err = fmt.Errorf("no daemon has run on host %s since it booted", h.name)
	}
	return status.ExitCode, err
}

// DaemonStatus tells whether the daemon runs, and how it last ended.
func (h *Host) DaemonStatus(ctx context.Context) (DaemonStatus, error) {
	status, _, err := h.dir.askInit(ctx, hostinit.Request{})
	return status, err
}

// LogFile is the machine's path of the daemon's output from all boots.
func (h *Host) LogFile() string { return h.dir.log() }

func (h *Host) launchDaemon(ctx context.Context, host *hostRecord) error {
	_, _, err := h.dir.askInit(ctx, hostinit.Request{Start: &hostinit.Service{Args: host.Daemon, Restart: host.RestartDaemon}})
	return err
}

func (h *Host) awaitExit(ctx context.Context, request hostinit.Request) (DaemonStatus, error) {
	before, _, err := h.dir.askInit(ctx, request)
	if err != nil || !before.Running {
		return before, err
	}
	var now DaemonStatus
	err = poll(ctx, func() (done bool, err error) {
		now, err = h.DaemonStatus(ctx)
		return now.Exits > before.Exits, err
	})
	if err != nil {
		return now, fmt.Errorf("wait for the daemon of host %s to end: %w", h.name, err)
	}
	return now, nil
}

func (d hostDir) askInit(ctx context.Context, request hostinit.Request) (DaemonStatus, int, error) {
	status, pid, err := control.Call[DaemonStatus](ctx, d.socket(), request)
	if name := filepath.Base(string(d)); errors.Is(err, ErrNotRunning) {
		err = fmt.Errorf("host %s is %w; start it first", name, err)
	} else if err != nil {
		err = fmt.Errorf("host %s: %w", name, err)
	}
	return status, pid, err
}

func (d hostDir) initPID(ctx context.Context) (int, error) {
	_, pid, err := d.askInit(ctx, hostinit.Request{})
	return pid, err
}
