package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/lab/nsthread"
	"atoll.dev/atoll/internal/lab/relay"
)

// forwardPatience is how long a running host gets to answer before the next is tried.
const forwardPatience = 2 * time.Second

// Forward offers a TCP port of some hosts on the machine's 127.0.0.1.
type Forward struct {
	// Name lets the caller find the forward again.
	Name string
	// Port is the machine's port.
	Port uint16
	// AnyPort allows another port when Port is zero or taken, now or when the lab is started again.
	AnyPort bool
	// Hosts are tried in order, and the first that answers gets the connection. They need not exist yet.
	Hosts    []string
	HostPort uint16
}

// Address is where the forward listens on the machine.
func (f Forward) Address() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), f.Port)
}

// AddForward opens a forward for the rest of the lab's life, and returns it with the port that it got.
func (l *Lab) AddForward(ctx context.Context, forward Forward) (Forward, error) {
	err := l.locked(ctx, func(rec *record) error {
		if err := l.ensureKeeper(ctx, rec); err != nil {
			return err
		}
		if err := l.openForward(ctx, &forward); err != nil {
			return err
		}
		rec.Forwards = append(rec.Forwards, forward)
		return l.save(rec)
	})
	return forward, err
}

// Forwards lists the lab's forwards.
func (l *Lab) Forwards() []Forward { return slices.Clone(l.latest.Load().Forwards) }

func (l *Lab) openForward(ctx context.Context, forward *Forward) error {
	response, _, err := l.askKeeper(ctx, keeperRequest{Listen: forward})
	if err == nil {
		forward.Port = response.Port
	}
	return err
}

func (l *Lab) reopenForwards(ctx context.Context, rec *record) error {
	for i := range rec.Forwards {
		if err := l.openForward(ctx, &rec.Forwards[i]); err != nil {
			return err
		}
	}
	return l.save(rec)
}

func (k *keeper) listen(forward Forward) (uint16, error) {
	var listener net.Listener
	err := nsthread.In(func() (err error) {
		listener, err = net.Listen("tcp4", forward.Address().String())
		return err
	}, k.machine)
	switch taken := errors.Is(err, syscall.EADDRINUSE); {
	case taken && forward.AnyPort && forward.Port != 0:
		forward.Port = 0
		return k.listen(forward)
	case taken:
		return 0, fmt.Errorf("%s is in use; stop the program that listens there, or choose another port", forward.Address())
	case err != nil:
		return 0, err
	}
	inside := relay.Dialer(func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, to.String())
	})
	go relay.TCP(listener, func(netip.AddrPort) (net.Conn, error) {
		targets, err := k.targets(forward)
		if err != nil {
			return nil, err
		}
		return inside.First(targets, forwardPatience)
	})
	return relay.AddressOf(listener.Addr()).Port(), nil
}

// targets looks the hosts up for each connection, because they stop and change their addresses.
func (k *keeper) targets(forward Forward) ([]netip.AddrPort, error) {
	rec, err := k.Dir.readRecord()
	if err != nil {
		return nil, err
	}
	var targets []netip.AddrPort
	for _, name := range forward.Hosts {
		host := rec.host(name)
		if host == nil {
			continue
		}
		if _, err := k.Dir.host(name).initPID(context.Background()); err == nil {
			targets = append(targets, netip.AddrPortFrom(host.Cable.Address, forward.HostPort))
		}
	}
	return targets, nil
}
