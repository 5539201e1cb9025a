// Package container is the first process of atoll's image. It does for a node what an init system would.
package container

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

// Entrypoint is the name under which the executable is that process.
const Entrypoint = "atoll-container"

const cgroupRoot = "/sys/fs/cgroup"

// Run runs a command of atoll, and returns its exit code.
func Run(args []string, stderr io.Writer) int {
	code, err := run(args)
	if err != nil {
		fmt.Fprintln(stderr, "Error:", err)
		return 1
	}
	return code
}

func run(args []string) (int, error) {
	// On a host, the steps below would hide /run and rearrange the cgroups.
	if os.Getpid() != 1 {
		return 0, errors.New(Entrypoint + " must be a container's first process; leave out --init and --pid")
	}
	name := "atoll"
	if len(args) > 0 && slices.Contains([]string{"atoll", "k0s", "kubectl"}, args[0]) {
		name, args = args[0], args[1:]
	}
	// The child inherits the cgroup namespace of this thread.
	runtime.LockOSThread()
	if name != "kubectl" && startsNode(args) {
		if err := prepare(); errors.Is(err, os.ErrPermission) {
			return 0, fmt.Errorf("%w; run the container with --privileged", err)
		} else if err != nil {
			return 0, err
		}
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	executable, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child, err := os.StartProcess(executable, append([]string{name}, args...), &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: ownGroup()})
	if err != nil {
		return 0, err
	}
	go func() {
		for received := range signals {
			_ = child.Signal(received) // It may have ended.
		}
	}()
	return reapUntil(child.Pid)
}

func startsNode(args []string) bool {
	command := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	return command >= 0 && slices.Contains([]string{"controller", "server", "worker"}, args[command])
}

// ownGroup keeps a terminal's interrupt from arriving twice, which would kill the daemon.
func ownGroup() *syscall.SysProcAttr {
	_, err := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	return &syscall.SysProcAttr{Setpgid: true, Foreground: err == nil}
}

// reapUntil also collects the shims, which outlive their parents.
func reapUntil(child int) (int, error) {
	for {
		var status unix.WaitStatus
		switch ended, err := unix.Wait4(-1, &status, 0, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case ended == child && status.Signaled():
			return 128 + int(status.Signal()), nil
		case ended == child:
			return status.ExitStatus(), nil
		}
	}
}

func prepare() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("share the mounts: %w", err)
	}
	if err := errors.Join(emptyRun(), ownCgroups()); err != nil {
		return err
	}
	config := os.Getenv("K0S_CONFIG")
	if config == "" {
		return nil
	}
	// It may hold passwords, and each child would inherit it.
	return errors.Join(os.Unsetenv("K0S_CONFIG"), os.MkdirAll(filepath.Dir(layout.DefaultConfigFile), 0o755), durable.WriteFile(layout.DefaultConfigFile, []byte(config), 0o600))
}

// emptyRun makes a restart of the container a boot. It covers only atoll's own directories, as a runtime puts secrets beside them.
func emptyRun() error {
	for _, dir := range []string{"/run/k0s", "/run/containerd", "/run/netns"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		} else if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}
	return nil
}

// ownCgroups makes the container's cgroup the top one, so that the kubelet never sees the pods of the machine or of another container.
func ownCgroups() error {
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("enter a cgroup namespace: %w", err)
	}
	controllersFile := filepath.Join(cgroupRoot, "cgroup.controllers")
	if _, err := os.Stat(controllersFile); err != nil {
		return nil // With version 1, a runtime mounts only the container's own groups.
	}
	if err := errors.Join(unix.Unmount(cgroupRoot, unix.MNT_DETACH), unix.Mount("cgroup2", cgroupRoot, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")); err != nil {
		return fmt.Errorf("mount %s: %w", cgroupRoot, err)
	}
	// A group that passes controllers down can hold no process itself.
	leaf := filepath.Join(cgroupRoot, "init")
	controllers, readErr := os.ReadFile(controllersFile)
	members, membersErr := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.procs"))
	if err := errors.Join(readErr, membersErr, os.MkdirAll(leaf, 0o755)); err != nil {
		return err
	}
	for pid := range strings.FieldsSeq(string(members)) {
		_ = os.WriteFile(filepath.Join(leaf, "cgroup.procs"), []byte(pid), 0) // One that stays fails the next step.
	}
	return os.WriteFile(filepath.Join(cgroupRoot, "cgroup.subtree_control"), []byte("+"+strings.Join(strings.Fields(string(controllers)), " +")), 0)
}
