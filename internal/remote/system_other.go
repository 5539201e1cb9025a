//go:build !linux

package remote

import "syscall"

// endsWithUs is left to the helper, whose input ends.
func endsWithUs() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func acknowledgeNow(uintptr) {}
