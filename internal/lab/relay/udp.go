package relay

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxDatagram = 1 << 16
	flowTimeout = time.Minute
)

type flow struct{ from, to netip.AddrPort }

// udpRelay gives each flow a socket outside, as a masquerading router does.
type udpRelay struct {
	outside Dialer

	mu    sync.Mutex
	flows map[flow]net.Conn
}

// serve sees only the first datagrams of a flow. The kernel gives later ones to the flow's own socket.
func (r *udpRelay) serve(diverted *net.UDPConn) {
	r.flows = map[flow]net.Conn{}
	data, control := make([]byte, maxDatagram), make([]byte, unix.CmsgSpace(unix.SizeofSockaddrInet4))
	for {
		n, controlLen, _, from, err := diverted.ReadMsgUDPAddrPort(data, control)
		if err != nil {
			slog.Error("UDP egress has stopped", "error", err)
			return
		}
		// A datagram that cannot be delivered is dropped, as on any network.
		if to, ok := originalDestination(control[:controlLen]); ok {
			if far, err := r.open(flow{from, to}); err == nil {
				_, _ = far.Write(data[:n])
			}
		}
	}
}

func (r *udpRelay) open(f flow) (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if far, ok := r.flows[f]; ok {
		return far, nil
	}
	far, err := r.outside(context.Background(), "udp", f.to)
	if err != nil {
		return nil, err
	}
	// Replies must seem to come from the address that the host wrote to.
	dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(f.to), Control: transparent}
	near, err := dialer.Dial("udp4", f.from.String())
	if err != nil {
		return nil, errors.Join(err, far.Close())
	}
	r.flows[f] = far
	end := sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.flows, f)
		_, _ = near.Close(), far.Close()
	})
	go pass(near, far, end)
	go pass(far, near, end)
	return far, nil
}

// pass copies datagrams until the flow fails or has been idle in both directions.
func pass(to, from net.Conn, end func()) {
	defer end()
	data := make([]byte, maxDatagram)
	for {
		deadline := time.Now().Add(flowTimeout)
		if errors.Join(from.SetReadDeadline(deadline), to.SetReadDeadline(deadline)) != nil {
			return
		}
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if _, err := to.Write(data[:n]); err != nil {
			return
		}
	}
}

func originalDestination(control []byte) (netip.AddrPort, bool) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return netip.AddrPort{}, false
	}
	addr, err := unix.ParseOrigDstAddr(&messages[0])
	v4, ok := addr.(*unix.SockaddrInet4)
	if err != nil || !ok {
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), uint16(v4.Port)), true
}
