//go:build unix

package remote

import "syscall"

// ownSession adds a process group of its own, and no terminal, as under sshd.
func ownSession(attributes *syscall.SysProcAttr) *syscall.SysProcAttr {
	attributes.Setsid = true
	return attributes
}
