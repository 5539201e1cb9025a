package supervise

import (
	"syscall"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/account"
)

func attributes(user account.Account) *syscall.SysProcAttr {
	a := &syscall.SysProcAttr{
		// Ctrl-C reaches the daemon alone, which stops its children in order.
		Setpgid: true,
		// An orphan would hold the ports and files that the next daemon's children need.
		Pdeathsig: syscall.SIGKILL,
	}
	if user.Unprivileged() {
		a.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
		if user.LowPorts {
			a.AmbientCaps = []uintptr{unix.CAP_NET_BIND_SERVICE}
		}
	}
	return a
}

// lowerPriority goes by the child's process group, to reach all of its threads.
func lowerPriority(pid int) (restore func()) {
	// The system call counts down from 20.
	own, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil || unix.Setpriority(unix.PRIO_PGRP, pid, 15) != nil {
		return func() {}
	}
	return func() { _ = unix.Setpriority(unix.PRIO_PGRP, pid, 20-own) }
}
