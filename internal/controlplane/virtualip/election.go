package virtualip

import (
	"math/rand/v2"
	"net/netip"
	"time"
)

// All controllers have one priority, so none takes the addresses from a holder that works.
const priority = 200

// wire is what an election does to the network.
type wire interface {
	advertise(priority uint8)
	// hold keeps the addresses for three more intervals.
	hold()
	announce()
	release()
}

// election is one controller's part in choosing the holder. It keeps no time of its own.
type election struct {
	wire     wire
	self     netip.Addr
	interval time.Duration

	fit, holds bool
	// due is when a holder next advertises, or when another takes the holder for dead.
	due time.Time
	// adverts counts those since the neighbours last had reason to doubt who holds the addresses.
	adverts int
}

// skew keeps two controllers from stepping in at the same moment.
func (e *election) skew() time.Duration { return e.interval/10 + rand.N(e.interval/4) }

func (e *election) setFit(fit bool, now time.Time) {
	if fit == e.fit {
		return
	}
	if e.fit, e.due = fit, now.Add(3*e.interval+e.skew()); e.holds {
		e.holds = false
		e.wire.release()
		e.wire.advertise(resigning)
	}
}

func (e *election) hear(from netip.Addr, a advert, now time.Time) {
	outranks := a.priority > priority || a.priority == priority && from.Compare(e.self) > 0
	switch {
	case e.holds && !outranks:
		e.due, e.adverts = now, 0
	case a.priority == resigning:
		e.due = now.Add(e.skew())
	default:
		if e.holds {
			e.holds = false
			e.wire.release()
			// The other may not know that it had a rival, and must tell the neighbours again.
			e.wire.advertise(resigning)
		}
		// The holder's interval counts, so that it can be changed one controller at a time.
		e.due = now.Add(3*max(e.interval, time.Duration(a.interval)*time.Second) + e.skew())
	}
}

func (e *election) tick(now time.Time) {
	if now.Before(e.due) {
		return
	}
	if e.due = now.Add(e.interval); !e.fit {
		return
	}
	if !e.holds {
		e.holds, e.adverts = true, 0
	}
	e.wire.hold()
	e.wire.advertise(priority)
	// An announcement may be lost, or overtaken by the last holder's.
	if e.adverts < 3 || e.adverts%10 == 0 {
		e.wire.announce()
	}
	e.adverts++
}
