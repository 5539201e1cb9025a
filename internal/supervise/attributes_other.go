//go:build !linux

package supervise

import (
	"syscall"

	"atoll.dev/atoll/internal/host/account"
)

// Only a node has children.
func attributes(account.Account) *syscall.SysProcAttr { return nil }

func lowerPriority(int) (restore func()) { return func() {} }
