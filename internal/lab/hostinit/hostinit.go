// Package hostinit is process 1 of a lab host. It furnishes the host's file
// system, reaps orphans, and is the service manager for one daemon, or makes way for a real init.
package hostinit

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab/cgroup"
	"atoll.dev/atoll/internal/lab/control"
)

const (
	// Role is the argv[0] that selects Main.
	Role = "atoll-lab-init"
	// Executable is where a host keeps its one program.
	Executable = "/usr/local/bin/atoll"
	// SearchPath is the PATH of a host's processes.
	SearchPath = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Config describes a host to boot. Its paths are the machine's.
type Config struct {
	Hostname string
	Root     string
	// Socket is where process 1 takes Requests.
	Socket  string
	LogFile string
	Cgroup  cgroup.Group
}

// Boot starts a host in new namespaces. The host dies with the calling thread.
func Boot(ctx context.Context, config Config) error {
	return control.Child[Config]{
		Role: Role, Label: config.Hostname, Config: config, LogFile: config.LogFile,
		Attr: syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
			Setsid:     true,
			Pdeathsig:  unix.SIGKILL,
		},
	}.Launch(ctx)
}

// Main is the process that Boot starts. It must be locked to the first thread,
// the only one that enters the host's cgroup namespace.
func Main() error {
	var listener *net.UnixListener
	err := control.Setup(func(config Config) (err error) {
		if os.Getpid() != 1 || unix.Gettid() != 1 {
			return errors.New("a host must boot on the first thread of a new PID namespace")
		}
		if listener, err = control.Listen(config.Socket); err != nil {
			return err
		}
		return prepare(config)
	})
	if err != nil {
		return err
	}
	return manage(listener)
}

func prepare(config Config) error {
	unix.Umask(0o022)
	hierarchies, err := cgroup.Hierarchies()
	if err != nil {
		return err
	}
	if err := enterCgroup(config.Cgroup, hierarchies[0].Sole()); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(config.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := pivot(config.Root); err != nil {
		return err
	}
	return furnish(hierarchies)
}

func enterCgroup(group cgroup.Group, v2 bool) error {
	if err := group.Join(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	if !v2 {
		return nil
	}
	// The host's top group can give controllers to pods only while it holds no process itself.
	leaf := group.Child("init.scope")
	if err := leaf.Make(); err != nil {
		return err
	}
	if err := leaf.Join(); err != nil {
		return err
	}
	return group.Delegate()
}
