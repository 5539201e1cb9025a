package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

// link is one SSH connection.
type link struct {
	to     *hop
	client *ssh.Client
	wire   *watchedConn
	// alive ends with the connection, and has the reason as its cause.
	alive context.Context
	end   context.CancelCauseFunc
}

func newLink(to *hop, client *ssh.Client, wire *watchedConn) *link {
	l := &link{to: to, client: client, wire: wire}
	l.alive, l.end = context.WithCancelCause(context.Background())
	go func() { l.fail(fmt.Errorf("lost the connection to %s: %w", to, client.Wait())) }()
	return l
}

func (l *link) fail(reason error) {
	l.end(reason)
	_ = l.client.Close()
}

func (l *link) close() { l.fail(errClosed) }

// explain replaces the bare EOF of an operation with what happened to the connection.
func (l *link) explain(err error) error {
	if err != nil && within(100*time.Millisecond, l.alive.Done()) {
		return context.Cause(l.alive)
	}
	return err
}

// watch ends a connection on which nothing arrives any more.
// Any byte counts, because on a slow line the answer to a keepalive waits behind an upload.
func (l *link) watch(heartbeat time.Duration) {
	var asking atomic.Bool
	for missed := 0; !within(heartbeat, l.alive.Done()); {
		if l.wire.heard.Swap(false) {
			missed = 0
		} else if missed++; missed == deadAfterBeats {
			l.fail(fmt.Errorf("lost the connection to %s: no answer for %s", l.to, deadAfterBeats*heartbeat))
			return
		}
		if !asking.Swap(true) {
			go func() {
				defer asking.Store(false)
				_, _, _ = l.client.SendRequest("keepalive@openssh.com", true, nil)
			}()
		}
	}
}

func (l *link) dial(ctx context.Context, address string) (net.Conn, error) {
	channel, err := l.client.DialContext(ctx, "tcp", address)
	var refusal *ssh.OpenChannelError
	switch {
	case errors.As(err, &refusal) && refusal.Reason == ssh.Prohibited:
		return nil, ErrNoForwarding
	case refusal != nil:
		return nil, connectFailure(refusal.Message)
	case err != nil:
		return nil, l.explain(err)
	}
	conn := newStreamConn(address, channel, writeHalf{channel}, func() error { return context.Cause(l.alive) })
	conn.release = func() {
		// The last write may still be on its way.
		within(grace, conn.ended)
		_ = channel.Close()
	}
	return conn, nil
}

// writeHalf closes only the sending side of a forwarded connection.
type writeHalf struct{ net.Conn }

func (w writeHalf) Close() error {
	if half, ok := w.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return w.Conn.Close()
}

// watchedConn notes that something has arrived.
type watchedConn struct {
	net.Conn
	heard atomic.Bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(true)
	}
	return n, err
}

// promptConn acknowledges at once what it reads. For a session without a terminal, sshd
// holds a small packet back until the last is acknowledged, which Linux delays by 40 ms.
type promptConn struct {
	net.Conn
	raw syscall.RawConn
}

func newPromptConn(conn *net.TCPConn) (net.Conn, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return promptConn{conn, raw}, nil
}

func (c promptConn) Read(p []byte) (int, error) {
	// The kernel clears the option again by itself.
	_ = c.raw.Control(acknowledgeNow)
	return c.Conn.Read(p)
}
