// Package thrift fits the Go runtime of a long-lived process to its load: generous while it works, and small while it rests.
package thrift

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"
)

const (
	busyInterval, restingInterval = time.Second, 2 * time.Second
	// Caches and pools empty a while after the work, so a process that comes to rest collects once more.
	secondCollection = 30 * time.Second
	unmapInterval    = 2 * time.Minute
)

// Rest says how much of its readiness a resting process gives up.
type Rest int

const (
	// Awake gives up none. It is for a process that reads through page faults: on one core, a slow disk would stop all of it.
	Awake Rest = iota
	// OneCore keeps exact timers. It is for a process whose children, and so the pods, would inherit any others.
	OneCore
	// LooseTimers may also be 20 ms late, so that many share one wake-up.
	LooseTimers
)

// Start governs the process until it ends. It leaves to the user what GOGC, GOMEMLIMIT or GOMAXPROCS set.
func Start(rest Rest) {
	g := newGovernor(rest)
	p := newPolicy(hostMemory("/"), g.read())
	g.apply(p.next(g.read()))
	g.awaitCollection()
	go g.run(p)
}

func newGovernor(rest Rest) *governor {
	return &governor{
		ownsCollector: os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "",
		ownsCores:     os.Getenv("GOMAXPROCS") == "" && rest != Awake,
		rest:          rest,
		usualSlack:    timerSlack(),
		collected:     make(chan struct{}, 1),
		samples:       []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/cpu/classes/gc/total:cpu-seconds"}},
	}
}

type governor struct {
	ownsCollector, ownsCores bool
	rest                     Rest
	usualSlack               time.Duration

	collected chan struct{}
	samples   []metrics.Sample
	applied   setting
	// sheddings counts those of the present rest.
	sheddings int
	shedAt    time.Time
}

func (g *governor) run(p *policy) {
	for {
		interval := busyInterval
		if g.applied.resting {
			interval = restingInterval
		}
		select {
		case <-g.collected:
		case <-time.After(interval):
		}
		now := g.read()
		g.apply(p.next(now))
		if g.applied.resting && now.at.After(g.shedAt) {
			g.shed()
			// That work is no load.
			p.last = g.read()
		}
	}
}

// awaitCollection makes each collection a reading. With little headroom, one comes at the very start of a burst.
func (g *governor) awaitCollection() {
	runtime.AddCleanup(new([32]byte), func(g *governor) {
		select {
		case g.collected <- struct{}{}:
		default:
		}
		g.awaitCollection()
	}, g)
}

func (g *governor) read() reading {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for wrong arguments.
	metrics.Read(g.samples)
	collecting := time.Duration(g.samples[2].Value.Float64() * float64(time.Second))
	return reading{
		at: time.Now(), cpu: time.Duration(usage.Utime.Nano()+usage.Stime.Nano()) - collecting,
		allocated: g.samples[0].Value.Uint64(), live: g.samples[1].Value.Uint64(),
	}
}

func (g *governor) apply(s setting) {
	if g.ownsCollector && s.gcPercent != g.applied.gcPercent {
		debug.SetGCPercent(s.gcPercent)
	}
	if s.resting != g.applied.resting {
		g.sheddings, g.shedAt = 0, time.Time{}
		g.pace(s.resting)
	}
	g.applied = s
}

// pace keeps a resting process on one core. On several, each timer wakes a second thread to look for work.
// Only then may timers be loose: that thread's naps would last as long.
func (g *governor) pace(resting bool) {
	switch {
	case !g.ownsCores:
	case resting:
		runtime.GOMAXPROCS(1)
		g.setSlack(looseSlack)
	default:
		g.setSlack(g.usualSlack)
		runtime.SetDefaultGOMAXPROCS()
	}
}

func (g *governor) setSlack(slack time.Duration) {
	if g.rest == LooseTimers {
		setTimerSlack(slack)
	}
}

// shed gives back what the last work has left.
func (g *governor) shed() {
	g.sheddings++
	if g.shedAt = time.Now().Add(unmapInterval); g.sheddings == 1 {
		g.shedAt = time.Now().Add(secondCollection)
	}
	if g.ownsCollector && g.sheddings <= 2 {
		debug.FreeOSMemory()
	}
	unmapExecutable()
}
