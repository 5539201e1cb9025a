package virtualip

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"
)

const (
	bulletinInterval = time.Second
	// Before a node takes an address, it asks this many times whether anyone has it.
	probes, probeWait = 2, 200 * time.Millisecond
)

// medium is what seats do to the network.
type medium interface {
	publish([]entry)
	say(utterance)
}

// seats are a node's elections on one interface, one for each address. They keep no time of their own.
type seats struct {
	medium medium
	self   hardware
	log    *slog.Logger
	// epoch aligns the adverts, so that one bulletin carries them all.
	epoch     time.Time
	byAddress map[netip.Addr]*seat
	unsent    []entry
}

// seat is one election, and its wire.
type seat struct {
	election
	among  *seats
	addr   netip.Addr
	probed int
	// holder is the other node that last advertised the address, and rival a stranger that speaks as it.
	holder, rival         hardware
	rivalSince, rivalLast time.Time
}

func (s *seat) advertise(priority uint8) {
	s.among.unsent = append(s.among.unsent, entry{s.addr, priority})
}
func (s *seat) hold()     {}
func (s *seat) announce() { s.among.medium.say(utterance{speaker: s.among.self, as: s.addr}) }
func (s *seat) release()  { s.among.log.Info("no longer announcing", "address", s.addr) }

func newSeats(m medium, self hardware, log *slog.Logger, now time.Time) *seats {
	return &seats{medium: m, self: self, log: log, epoch: now, byAddress: map[netip.Addr]*seat{}}
}

func (all *seats) flush() {
	if unsent := all.unsent; len(unsent) > 0 {
		all.unsent = nil
		all.medium.publish(unsent)
	}
}

func (all *seats) want(addresses []netip.Addr, now time.Time) {
	defer all.flush()
	for addr, s := range all.byAddress {
		if !slices.Contains(addresses, addr) {
			s.setFit(false, now)
			delete(all.byAddress, addr)
		}
	}
	for _, addr := range addresses {
		if all.byAddress[addr] == nil {
			s := &seat{among: all, addr: addr}
			s.election = election{wire: s, self: all.self.rank(), interval: bulletinInterval, fit: true}
			// The probes find a holder sooner than waiting for its adverts would.
			s.due = now.Add(s.skew())
			all.byAddress[addr] = s
		}
	}
}

func (all *seats) hearBulletin(b bulletin, now time.Time) {
	defer all.flush()
	for _, e := range b.entries {
		if s := all.byAddress[e.addr]; s != nil && b.from != all.self {
			s.hear(b.from.rank(), advert{priority: e.priority}, now)
			if s.holder, s.probed = b.from, 0; s.rival == b.from {
				s.rivalSince, s.rivalLast = time.Time{}, time.Time{}
			}
		}
	}
}

func (all *seats) hearNeighbour(u utterance, now time.Time) {
	if u.speaker == all.self {
		return
	}
	// Only its adverts speak for a node: a switch may go on answering for one that is dead.
	if s := all.byAddress[u.as]; s != nil && u.speaker != s.holder {
		if s.rival != u.speaker || now.Sub(s.rivalLast) > grudge {
			s.rival, s.rivalSince = u.speaker, now
		}
		if s.rivalLast = now; !s.holds {
			s.probed, s.due = 0, now.Add(3*s.interval+s.skew())
		}
	}
	if s := all.byAddress[u.asks]; s != nil && s.holds {
		all.medium.say(utterance{speaker: all.self, as: s.addr, to: u.speaker, toAddr: u.as})
		if !u.as.IsValid() {
			// That may be a node which is about to step in.
			s.advertise(priority)
			all.flush()
		}
	}
}

func (all *seats) due() time.Time {
	first := all.epoch.AddDate(100, 0, 0)
	for _, s := range all.byAddress {
		if s.due.Before(first) {
			first = s.due
		}
	}
	return first
}

func (all *seats) tick(now time.Time) {
	defer all.flush()
	for _, s := range all.byAddress {
		switch {
		case now.Before(s.due):
			continue
		case !s.holds && s.probed < probes:
			s.probed, s.due = s.probed+1, now.Add(probeWait)
			all.medium.say(utterance{speaker: all.self, asks: s.addr})
			continue
		case !s.holds:
			s.probed, s.holder, s.rivalSince, s.rivalLast = 0, hardware{}, time.Time{}, time.Time{}
			all.log.Info("announcing", "address", s.addr)
		}
		s.tick(now)
		s.due = all.epoch.Add(now.Sub(all.epoch).Truncate(s.interval) + s.interval)
	}
}

// complaint passes over a node that was heard a moment before its advert.
func (all *seats) complaint(now time.Time) (err error) {
	for _, addr := range slices.SortedFunc(maps.Keys(all.byAddress), netip.Addr.Compare) {
		if s := all.byAddress[addr]; now.Sub(s.rivalLast) <= grudge && s.rivalLast.Sub(s.rivalSince) > 2*s.interval {
			err = errors.Join(err, fmt.Errorf("the machine %s answers for %s, which a Service has; free that address, or take it out of spec.network.loadBalancer.addresses", s.rival, addr))
		}
	}
	return err
}
