package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
)

// transport is one of the three ways to a host.
type transport interface {
	// start gives line to the login shell. The process outlives ctx.
	start(ctx context.Context, line string) (*process, error)
	dial(ctx context.Context, address string) (net.Conn, error)
	close() error
}

// process is this end of something that runs on a host.
type process struct {
	stdin          io.WriteCloser
	stdout, stderr io.Reader
	// wait returns the exit status, or an error if the connection failed. The output is read first.
	wait func() (int, error)
	// drop lets go of the process without waiting for the host.
	drop func()
}

// Host is a connection to a host. It is safe for concurrent use.
type Host struct {
	dialer   *Dialer
	name     string
	via      transport
	commands slots
	login    login
	elevate  turns
	root     atomic.Pointer[privilege]

	open  context.Context
	close func() error
}

// maxCommands leaves room under sshd's default MaxSessions, 10, for a lock and a pipe.
const maxCommands = 7

func newHost(d *Dialer, name string, via transport) *Host {
	open, end := context.WithCancel(context.Background())
	return &Host{
		dialer: d, name: name, via: via, commands: make(slots, maxCommands), open: open,
		close: sync.OnceValue(func() error {
			end()
			return via.close()
		}),
	}
}

// Close ends the connection, and with it the host's pipes and its lock.
func (h *Host) Close() error { return h.close() }

// The ways in which DialContext fails while the host itself is in reach.
var (
	ErrRefused      = errors.New("connection refused")
	ErrUnreachable  = errors.New("unreachable")
	ErrNoForwarding = errors.New("sshd does not allow TCP forwarding")
)

var errClosed = errors.New("the connection to the host was closed")

// DialContext opens a TCP connection from the host. The connection outlives ctx.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil, net.UnknownNetworkError(network)
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, err
	}
	if h.open.Err() != nil {
		return nil, errClosed
	}
	conn, err := h.via.dial(ctx, address)
	if err == nil {
		return conn, nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, ErrUnreachable) {
		err = fmt.Errorf("%w: no answer (%w)", ErrUnreachable, ctx.Err())
	}
	return nil, fmt.Errorf("connect from %s to %s: %w", h.name, address, err)
}

// connectFailure sorts the reason for a failed connection, which sshd gives only as text.
func connectFailure(reason string) error {
	if strings.Contains(strings.ToLower(reason), "refused") {
		return ErrRefused
	}
	return fmt.Errorf("%w: %s", ErrUnreachable, reason)
}
