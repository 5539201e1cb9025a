//go:build linux

package service

import (
	"context"
	"slices"
	"strconv"
	"strings"
)

const systemdWants = "/etc/systemd/system/multi-user.target.wants"

type systemd struct{}

func (systemd) kind() Init { return Systemd }

func unit(name string) string { return name + ".service" }

func (systemd) files(name string) []string {
	var all []string
	for _, prefix := range []string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"} {
		all = append(all, prefix+"/systemd/system/"+unit(name))
	}
	return all
}

func (systemd) leftovers(string) []string { return nil }

func systemctl(ctx context.Context, args ...string) error {
	_, err := run(ctx, "systemctl", args...)
	return err
}

func (systemd) reload(ctx context.Context, name string) error {
	// A unit that has failed would stay listed after its file is gone. For any other this is an error.
	_ = systemctl(ctx, "reset-failed", unit(name))
	return systemctl(ctx, "daemon-reload")
}

func (systemd) enable(ctx context.Context, name string) error {
	if err := systemctl(ctx, "enable", "--no-reload", unit(name)); err != nil {
		return err
	}
	return syncLinks(systemdWants)
}

func (systemd) disable(ctx context.Context, name string) error {
	if err := systemctl(ctx, "disable", unit(name)); err != nil {
		return err
	}
	return syncLinks(systemdWants)
}

func (s systemd) start(ctx context.Context, name string) error {
	// Otherwise a hand edit would show in `service show` and yet not run.
	if stale, _ := run(ctx, "systemctl", "show", "--property=NeedDaemonReload", unit(name)); strings.Contains(stale, "=yes") {
		if err := s.reload(ctx, name); err != nil {
			return err
		}
	}
	return systemctl(ctx, "start", unit(name))
}

func (systemd) stop(ctx context.Context, name string) error {
	return systemctl(ctx, "stop", unit(name))
}

func (systemd) activity(ctx context.Context, name string) (activity, error) {
	output, err := run(ctx, "systemctl", "show", "--property=ActiveState,MainPID,UnitFileState", unit(name))
	var a activity
	for line := range strings.Lines(output) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "ActiveState":
			a.running = !slices.Contains([]string{"inactive", "failed"}, value)
		case "MainPID":
			a.pid, _ = strconv.Atoi(value)
		case "UnitFileState":
			a.enabled = value == "enabled"
		}
	}
	return a, err
}

func (systemd) log(ctx context.Context, name string, lines int) (string, error) {
	// The last words of a daemon may still be on their way. Only root can wait for them.
	_, _ = run(ctx, "journalctl", "--sync")
	return run(ctx, "journalctl", "--unit="+unit(name), "--lines="+strconv.Itoa(lines), "--output=cat", "--all", "--no-pager")
}
