// Package ports finds listening addresses that are taken, before a child trips over them.
package ports

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
	"time"
)

// The children of a daemon that was just killed may take a moment to let go.
const releaseWait = 2 * time.Second

// Need is a TCP address that a component will listen on.
type Need struct {
	// Host is empty for all addresses.
	Host string
	Port int
	// For names the component.
	For string
	// Setting moves the port, if anything does.
	Setting string
}

// Address returns the host and port in the form that net.Listen takes.
func (n Need) Address() string { return net.JoinHostPort(n.Host, strconv.Itoa(n.Port)) }

// Listen opens the address, with an error that names the fix.
func (n Need) Listen(ctx context.Context) (net.Listener, error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", n.Address())
	if !errors.Is(err, syscall.EADDRINUSE) {
		if err != nil {
			return nil, fmt.Errorf("cannot listen for %s: %w", n.For, err)
		}
		return listener, nil
	}
	fix := fmt.Sprintf("stop the program that holds it (`ss -ltnp 'sport = :%d'` names it)", n.Port)
	if n.Setting != "" {
		fix += " or set " + n.Setting
	}
	return nil, fmt.Errorf("port %d, needed for %s: %w; %s", n.Port, n.For, syscall.EADDRINUSE, fix)
}

// Check reports all the needs that cannot be met.
func Check(ctx context.Context, needs ...Need) error {
	deadline := time.Now().Add(releaseWait)
	for {
		var problems []error
		for _, need := range needs {
			listener, err := need.Listen(ctx)
			if err == nil {
				err = listener.Close()
			}
			problems = append(problems, err)
		}
		err := errors.Join(problems...)
		if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
