package thrift

import (
	"math"
	"time"
)

const (
	mebibyte = 1 << 20

	// The collector's cost is the live heap times the rate of allocation, over the headroom. So memory and CPU together
	// are least with a headroom of the root of that product, times this: it values 1 % of a core like 60 MiB.
	headroomFactor = 4
	leastPercent   = 10
	// Under load a process gets a 64th of the host's memory as headroom, within these bounds.
	mostHeadroom                  = 128 * mebibyte
	lowestCeiling, highestCeiling = 50, 400
	// What a start allocates stays for good, and so do the holes that its garbage leaves in between.
	startPercent = 50
	startLasts   = 10 * time.Second

	// The remembered rate of allocation halves in this time, and follows a rise at once.
	halfLife = 4 * time.Second

	// Shares of one core. Between the two, a process stays as it is.
	calmBelow, busyAbove = 0.10, 0.25
	restAfter            = 5 * time.Second
	// Less work than this is one request, and no load.
	leastLoad = 100 * time.Millisecond
)

// reading is what a process has spent since it started, and holds now.
type reading struct {
	at time.Time
	// cpu leaves the collector out, whose every run would look like load.
	cpu             time.Duration
	allocated, live uint64
}

// setting is how the runtime should work until the next reading.
type setting struct {
	gcPercent int
	resting   bool
}

// policy derives settings from readings.
type policy struct {
	hostMemory uint64
	started    time.Time

	last reading
	// rate is in MiB per second.
	rate    float64
	calmFor time.Duration
	current setting
}

func newPolicy(hostMemory uint64, first reading) *policy {
	return &policy{hostMemory: hostMemory, started: first.at, last: first, current: setting{gcPercent: startPercent}}
}

func (p *policy) next(now reading) setting {
	passed, work := now.at.Sub(p.last.at), now.cpu-p.last.cpu
	// A burst shows in its allocations long before a second is over.
	rate := float64(now.allocated-p.last.allocated) / mebibyte / max(passed, time.Second).Seconds()
	if passed >= time.Second || work >= leastLoad {
		p.rate *= math.Exp2(-float64(passed) / float64(halfLife))
		p.judge(float64(work)/float64(passed), passed)
		p.last = now
	}
	p.rate = max(p.rate, rate)
	if now.at.Sub(p.started) >= startLasts {
		p.current.gcPercent = p.percent(max(float64(now.live)/mebibyte, 1))
	}
	return p.current
}

func (p *policy) judge(share float64, passed time.Duration) {
	if p.calmFor += passed; share >= calmBelow {
		p.calmFor = 0
	}
	if share > busyAbove {
		p.current.resting = false
	} else if p.calmFor >= restAfter {
		p.current.resting = true
	}
}

// percent goes in steps of five, as each change stops the world for a moment.
func (p *policy) percent(liveMiB float64) int {
	allowed := 100 * float64(min(p.hostMemory/64, mostHeadroom)) / mebibyte / liveMiB
	wanted := 100 * headroomFactor * math.Sqrt(p.rate*liveMiB) / liveMiB
	return int(min(max(wanted, leastPercent), max(allowed, lowestCeiling), highestCeiling)) / 5 * 5
}
