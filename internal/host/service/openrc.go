//go:build linux

package service

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	runlevels = "/etc/runlevels"
	// longestLine bounds how much of a log file is read for each line that is asked for.
	longestLine = 16 << 10
)

// What `rc-service NAME status` exits with.
const (
	statusStarted  = 0
	statusStopped  = 3
	statusStopping = 4
	statusStarting = 8
	statusInactive = 16
	// The supervisor is gone.
	statusCrashed      = 32
	statusUnsupervised = 64
)

type openRC struct{}

func (openRC) kind() Init                 { return OpenRC }
func (openRC) files(name string) []string { return []string{"/etc/init.d/" + name} }

func logFile(name string) string { return "/var/log/" + name + ".log" }

func (openRC) leftovers(name string) []string { return []string{logFile(name), logFile(name) + ".1"} }

// reload is needed because OpenRC's cache of dependencies goes by whole seconds.
func (openRC) reload(ctx context.Context, _ string) error {
	_, err := run(ctx, "rc-update", "--update")
	return err
}

func (openRC) enable(ctx context.Context, name string) error {
	if _, err := run(ctx, "rc-update", "add", name, "default"); err != nil {
		return err
	}
	return syncLinks(runlevels + "/default")
}

func runlevelLinks(name string) []string {
	links, _ := filepath.Glob(filepath.Join(runlevels, "*", name))
	return links
}

func (openRC) disable(_ context.Context, name string) error {
	return removeFiles(runlevelLinks(name)...)
}

func (openRC) start(ctx context.Context, name string) error {
	// OpenRC will not start a service that it has marked as started, though nothing of it is left.
	if exists("/run/openrc/started/" + name) {
		if _, err := run(ctx, "rc-service", name, "zap"); err != nil {
			return err
		}
	}
	_, err := run(ctx, "rc-service", name, "start")
	return err
}

func (openRC) stop(ctx context.Context, name string) error {
	_, err := run(ctx, "rc-service", name, "stop")
	return err
}

func (openRC) activity(ctx context.Context, name string) (activity, error) {
	status := statusStarted
	var exit *exec.ExitError
	_, err := run(ctx, "rc-service", name, "status")
	if errors.As(err, &exit) {
		status = exit.ExitCode()
	} else if err != nil {
		return activity{}, err
	}
	a := activity{enabled: len(runlevelLinks(name)) > 0}
	text, _ := os.ReadFile("/run/openrc/options/" + name + "/child_pid")
	if pid, _ := strconv.Atoi(strings.TrimSpace(string(text))); alive(pid) {
		a.pid = pid
	}
	switch status {
	case statusStarted, statusStopping, statusStarting, statusInactive:
		a.running = true
	case statusCrashed, statusUnsupervised:
		// With nobody to keep the note of it fresh, the ID may have passed to a stranger.
		if output, _ := os.Readlink("/proc/" + strconv.Itoa(a.pid) + "/fd/1"); output != logFile(name) {
			a.pid = 0
		}
		a.running = a.pid != 0
	case statusStopped:
		a.pid = 0
	default:
		return a, err
	}
	return a, nil
}

func (openRC) log(_ context.Context, name string, lines int) (string, error) {
	return lastLines(logFile(name), lines)
}

func lastLines(path string, count int) (string, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	// This fails for a short file, which is then read whole.
	_, _ = file.Seek(-int64(count)*longestLine, io.SeekEnd)
	text, err := io.ReadAll(file)
	lines := slices.Collect(strings.Lines(string(text)))
	return strings.Join(lines[max(0, len(lines)-count):], ""), err
}
