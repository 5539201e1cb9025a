// Package nsthread runs functions on threads that are in other namespaces than their process.
//
// Only the calling goroutine is affected: one that the function starts is back in the
// process's namespaces. A socket or file stays in the namespace where it was opened.
package nsthread

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Do runs fn on a thread that ends with it, so fn may change the thread beyond repair.
func Do(fn func() error) error {
	result := make(chan error, 1)
	go func() {
		// A test's Fatal ends the goroutine without returning.
		err := errors.New("the function ended its goroutine")
		defer func() { result <- err }()

		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			err = fn()
			return
		}
		// The first thread never ends and /proc/self describes it. Occupy it, so that another is picked.
		defer runtime.UnlockOSThread()
		err = Do(fn)
	}()
	return <-result
}

// In runs fn in the given namespaces.
func In(fn func() error, namespaces ...*os.File) error {
	return Do(func() error {
		// Threads that share their root directory cannot change mount namespace.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("detach the thread's root directory: %w", err)
		}
		for _, ns := range namespaces {
			if err := unix.Setns(int(ns.Fd()), 0); err != nil {
				return fmt.Errorf("enter %s: %w", ns.Name(), err)
			}
		}
		return fn()
	})
}

// InRoot runs fn with dir as the root directory, so that no path or link leads out of it.
func InRoot(dir string, fn func() error) error {
	return In(func() error {
		if err := unix.Chroot(dir); err != nil {
			return fmt.Errorf("enter %s: %w", dir, err)
		}
		if err := unix.Chdir("/"); err != nil {
			return fmt.Errorf("enter %s: %w", dir, err)
		}
		return fn()
	})
}

// Dial connects from a network namespace. It takes no names, because Go would look
// them up on other threads, and so from the wrong network.
func Dial(ctx context.Context, ns *os.File, network string, to netip.AddrPort) (conn net.Conn, err error) {
	err = In(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, to.String())
		return err
	}, ns)
	return conn, err
}
