package reset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"atoll.dev/atoll/internal/host/datadir"
)

// patience is how long the kernel gets to finish what it was told to do.
const patience = 30 * time.Second

// retry calls try until it succeeds, and returns its last error if patience runs out.
func retry(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// processID names a process for good, where a PID alone may be reused.
type processID struct {
	pid       int
	startTime uint64
}

func procPath(pid int, name string) string { return filepath.Join("/proc", strconv.Itoa(pid), name) }

func (p processID) running() bool {
	stat, err := os.ReadFile(procPath(p.pid, "stat"))
	if err != nil {
		return false
	}
	// The fields that follow the command's name, which may itself hold anything.
	const state, startTime = 0, 19
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	return len(fields) > startTime && fields[state] != "Z" && fields[startTime] == strconv.FormatUint(p.startTime, 10)
}

// target is a process to kill, with the test that shows it to be ours.
type target struct {
	pid  int
	ours func() bool
}

// kill pins the process by a pidfd before it checks it, so the signal cannot reach a successor with the same PID.
func (t target) kill() error {
	process, err := os.FindProcess(t.pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	if !t.ours() {
		return nil
	}
	if err := process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// killContainers ends our containers and then their shims, which are left time to reap them.
func (n *node) killContainers(ctx context.Context) error {
	if err := killAll(ctx, n.containerProcesses); err != nil {
		return err
	}
	if err := killAll(ctx, n.shims); err != nil {
		return err
	}
	// A shim may have been in the middle of starting something.
	return killAll(ctx, n.containerProcesses)
}

func killAll(ctx context.Context, find func() ([]target, error)) error {
	var fatal error
	err := retry(ctx, func() error {
		var targets []target
		if targets, fatal = find(); fatal != nil || len(targets) == 0 {
			return nil
		}
		if slices.ContainsFunc(targets, func(t target) bool { return t.pid == os.Getpid() }) {
			fatal = errors.New("this command runs in one of them; run it on the host itself")
			return nil
		}
		errs := []error{fmt.Errorf("%d processes do not end, among them %d; if they wait on a dead disk or server, reboot first", len(targets), targets[0].pid)}
		for _, t := range targets {
			errs = append(errs, t.kill())
		}
		return errors.Join(errs...)
	})
	return errors.Join(fatal, err)
}

// containerProcesses goes by cgroup, which also holds the strays of a container that shares the host's PIDs.
func (n *node) containerProcesses() ([]target, error) {
	var targets []target
	for _, c := range n.containers {
		if c.init.running() {
			targets = append(targets, target{c.init.pid, c.init.running})
		}
	}
	dirs, err := cgroupTrees(n.containerCgroups())
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		pids, err := members(dir)
		if err != nil {
			return nil, err
		}
		thaw(dir)
		for _, pid := range pids {
			// A process of another PID namespace is listed as 0.
			if pid > 0 {
				targets = append(targets, target{pid, func() bool { return isMember(dir, pid) }})
			}
		}
	}
	return targets, nil
}

func (n *node) shims() ([]target, error) {
	if !n.ownsData && !n.ownsRun || n.foreignRun {
		return nil, nil
	}
	names, err := list("/proc")
	var targets []target
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && n.isShim(pid) {
			targets = append(targets, target{pid, func() bool { return n.isShim(pid) }})
		}
	}
	return targets, err
}

func (n *node) isShim(pid int) bool {
	exe, err := os.Readlink(procPath(pid, "exe"))
	// The host's package may have been upgraded since.
	borrowed := strings.TrimSuffix(exe, " (deleted)") == n.borrowedShim
	if err != nil || !borrowed && !slices.ContainsFunc(n.binDirs, func(dir string) bool { return datadir.Within(exe, dir) }) {
		return false
	}
	args, err := os.ReadFile(procPath(pid, "cmdline"))
	if err != nil || !strings.Contains(string(args), "\x00-address\x00"+n.Paths.ContainerdSocket()+"\x00") {
		return false
	}
	// A node in a container or a lab on this host has shims with the very same paths.
	return sharesWithUs(pid, "ns/pid") && sharesWithUs(pid, "root")
}

func sharesWithUs(pid int, name string) bool {
	theirs, err := os.Stat(procPath(pid, name))
	ours, ourErr := os.Stat(filepath.Join("/proc/thread-self", name))
	return err == nil && ourErr == nil && os.SameFile(theirs, ours)
}
