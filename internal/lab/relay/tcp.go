// Package relay carries traffic between a lab and the machine in user space,
// which needs no link, route or firewall rule on the machine.
package relay

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"time"
)

// Dialer connects to an address on the relay's far side.
type Dialer func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error)

// First connects to the first of the targets that answers within patience.
func (dial Dialer) First(targets []netip.AddrPort, patience time.Duration) (net.Conn, error) {
	failures := errors.New("no target answers")
	for _, target := range targets {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		conn, err := dial(ctx, "tcp", target)
		cancel()
		if err == nil {
			return conn, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

// TCP joins each connection made to listener with the one that connect
// returns, given the address that was dialled. It returns when the listener is closed.
func TCP(listener net.Listener, connect func(dialled netip.AddrPort) (net.Conn, error)) {
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// Out of descriptors, most likely. Connections that end will free some.
			slog.Warn("Cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go func() {
			far, err := connect(AddressOf(near.LocalAddr()))
			if err != nil {
				reset(near)
				return
			}
			join(near, far)
		}()
	}
}

// AddressOf converts the address of a TCP or UDP socket.
func AddressOf(addr net.Addr) netip.AddrPort {
	ip, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip.AddrPort().Addr().Unmap(), ip.AddrPort().Port())
}

func join(a, b net.Conn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		pour(a, b)
	}()
	pour(b, a)
	<-done
	_, _ = a.Close(), b.Close()
}

// pour copies one direction. An orderly end leaves the other direction open; a failure breaks both.
func pour(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		reset(to)
		reset(from)
	} else if tcp, ok := to.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
}

// reset closes conn so that its peer sees a failure, not an empty answer.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
