package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const egressPatience = 30 * time.Second

// thisNetwork includes 0.0.0.0, which Linux takes for loopback.
var thisNetwork = netip.MustParsePrefix("0.0.0.0/8")

// Egress relays the TCP and UDP that is diverted to address on to where it was going.
func Egress(address netip.AddrPort, outside Dialer) error {
	config := net.ListenConfig{Control: transparent}
	streams, err := config.Listen(context.Background(), "tcp4", address.String())
	if err != nil {
		return err
	}
	packets, err := config.ListenPacket(context.Background(), "udp4", address.String())
	if err != nil {
		return errors.Join(err, streams.Close())
	}
	guarded := Dialer(func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
		if !reachable(to.Addr()) {
			return nil, fmt.Errorf("%s is private to the machine", to.Addr())
		}
		return outside(ctx, network, to)
	})
	go TCP(streams, func(dialled netip.AddrPort) (net.Conn, error) {
		return guarded.First([]netip.AddrPort{dialled}, egressPatience)
	})
	go (&udpRelay{outside: guarded}).serve(packets.(*net.UDPConn))
	return nil
}

// reachable keeps the lab from what only the machine itself should reach: its loopback
// services, and link-local ones such as a cloud's credentials.
func reachable(addr netip.Addr) bool {
	return addr.Is4() && addr.IsGlobalUnicast() && !thisNetwork.Contains(addr)
}

// transparent lets a socket stand in for addresses that are not its own.
func transparent(_, _ string, raw syscall.RawConn) error {
	var err error
	controlErr := raw.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		)
	})
	return errors.Join(controlErr, err)
}
