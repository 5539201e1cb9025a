package virtualip

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// Announcer has one node of a segment draw the traffic for each address of a load balancer.
//
// The election is that of the controllers. But no address is put on an interface: the holder answers
// the neighbours itself, so none of its own ports opens there and nothing outlives the daemon. And
// the adverts are not VRRP, whose 255 router IDs would clash with those of the segment's other users.
type Announcer struct {
	ClusterID string
	Log       *slog.Logger

	posts map[station]*post
}

// station is an interface, in one IP family.
type station struct {
	name  string
	index int
	mac   hardware
	ipv6  bool
}

// post is the goroutine that serves a station.
type post struct {
	wanted  chan []netip.Addr
	stop    context.CancelFunc
	done    chan struct{}
	problem atomic.Pointer[error]
}

// failed is for a post that was not stopped. Its problem then says why.
func (p *post) failed() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Set says for which addresses this node stands, by the index of their interface, and hands the others over.
// It returns what is wrong at the moment, and calling it again tries to mend that.
func (a *Announcer) Set(wanted map[int][]netip.Addr) error {
	var problems []error
	stations := map[station][]netip.Addr{}
	for index, addresses := range wanted {
		device, err := net.InterfaceByIndex(index)
		if err == nil && len(device.HardwareAddr) != len(hardware{}) {
			err = fmt.Errorf("%s is not Ethernet", device.Name)
		} else if err == nil && device.Flags&net.FlagRunning == 0 {
			// Alone, it would win every election, and contest the addresses when the link returns.
			err = fmt.Errorf("%s has no link", device.Name)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("cannot announce %s: %w", addresses, err))
			continue
		}
		for _, addr := range addresses {
			at := station{device.Name, index, hardware(device.HardwareAddr), addr.Is6()}
			stations[at] = append(stations[at], addr)
		}
	}
	running := map[station]*post{}
	for at, p := range a.posts {
		switch {
		case stations[at] == nil:
			p.stop()
			<-p.done
		case p.failed():
			problems = append(problems, *p.problem.Load())
		default:
			running[at] = p
		}
	}
	for at, addresses := range stations {
		if running[at] == nil {
			running[at] = a.startPost(at)
		}
		p := running[at]
		select {
		case p.wanted <- addresses:
		case <-p.done:
			delete(running, at)
		}
		if problem := p.problem.Load(); problem != nil {
			problems = append(problems, *problem)
		}
	}
	a.posts = running
	return errors.Join(problems...)
}

// Stop hands all addresses over.
func (a *Announcer) Stop() { _ = a.Set(nil) }

func (a *Announcer) startPost(at station) *post {
	ctx, stop := context.WithCancel(context.Background())
	p := &post{wanted: make(chan []netip.Addr), stop: stop, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer stop()
		if err := a.serve(ctx, at, p); ctx.Err() == nil {
			p.problem.Store(new(fmt.Errorf("cannot announce on %s: %w", at.name, err)))
		}
	}()
	return p
}

func (a *Announcer) serve(ctx context.Context, at station, p *post) error {
	tag := sha256.Sum256([]byte(a.ClusterID))
	t, err := openTap(at, clusterTag(tag[:len(clusterTag{})]))
	if err != nil {
		return err
	}
	defer t.close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := newSeats(t, at.mac, a.Log.With("interface", at.name), time.Now())
	defer func() { s.want(nil, time.Now()) }()
	bulletins, utterances := feed(ctx, fail, t.readBulletin), feed(ctx, fail, t.readUtterance)
	for t.failure == nil {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case addresses := <-p.wanted:
			s.want(addresses, time.Now())
			t.listenFor(slices.Collect(maps.Keys(s.byAddress)))
			// No tick comes while a rival keeps talking.
			p.problem.Store(new(s.complaint(time.Now())))
		case b := <-bulletins:
			s.hearBulletin(b, time.Now())
		case u := <-utterances:
			s.hearNeighbour(u, time.Now())
		case <-time.After(time.Until(s.due())):
			s.tick(time.Now())
			p.problem.Store(new(s.complaint(time.Now())))
		}
	}
	return t.failure
}
