package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab/cgroup"
	"atoll.dev/atoll/internal/lab/control"
	"atoll.dev/atoll/internal/lab/hostinit"
	"atoll.dev/atoll/internal/lab/nsthread"
)

// Exit codes of a command that did not get to run, as env and chroot have them.
const (
	exitNoHost     = 125
	exitNotStarted = 126
	exitNotFound   = 127
)

// Command prepares a program to run in all the host's namespaces and cgroups, starting in its
// root. Set the result's streams and add to its Env as usual. Its process stands in for the
// program: it passes SIGTERM and SIGINT on, kills the program on SIGHUP or when ctx ends,
// and exits with the program's code.
func (h *Host) Command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, control.Self)
	cmd.Args = append([]string{enterRole, string(h.dir)}, argv...)
	cmd.Env = []string{"PATH=" + hostinit.SearchPath, "HOME=/root"}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGHUP) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Output runs a program in the host and returns what it printed. An error quotes its standard error.
func (h *Host) Output(ctx context.Context, argv ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := h.Command(ctx, argv...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s on host %s: %w: %s", strings.Join(argv, " "), h.name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// runEnter is the process that Command starts. It exists because only a whole process can join a v2 cgroup.
func runEnter(args []string) (code int, err error) {
	if len(args) < 2 {
		return exitNoHost, errors.New("no command was given")
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)

	code = exitNoHost
	kinds := []string{"cgroup", "ipc", "uts", "net", "pid", "mnt"}
	err = withNamespaces(hostDir(args[0]).initPID, kinds, func(pid int, namespaces []*os.File) error {
		group, err := cgroup.Of(pid)
		if err != nil {
			return err
		}
		if err := group.Join(); err != nil {
			return err
		}
		return nsthread.In(func() (err error) {
			code, err = runProgram(args[1:], signals)
			return err
		}, namespaces...)
	})
	return code, err
}

func runProgram(argv []string, signals <-chan os.Signal) (int, error) {
	unix.Umask(0o022)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return exitNotFound, fmt.Errorf("%w; a lab host starts out with no program but atoll, and no shared libraries", err)
	} else if err != nil {
		return exitNotStarted, err
	}
	go passSignals(signals, cmd.Process)
	var exit *exec.ExitError
	if err := cmd.Wait(); errors.As(err, &exit) {
		return control.ExitCode(exit.Sys().(syscall.WaitStatus)), nil
	} else if err != nil {
		return exitNotStarted, err
	}
	return 0, nil
}

func passSignals(signals <-chan os.Signal, program *os.Process) {
	for sig := range signals {
		switch {
		case sig == syscall.SIGHUP:
			_ = program.Kill()
		case sig == syscall.SIGTERM || !inForeground():
			_ = program.Signal(sig)
		}
	}
}

// inForeground reports whether the keys of a terminal signal this process, and so the program too.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}
