package thrift

import (
	"testing"
	"time"
)

const gibibyte = 1 << 30

// process feeds a policy the readings of a steady load.
type process struct {
	*policy
	now reading
}

func newProcess(hostMemory, liveMiB uint64) *process {
	first := reading{at: time.Unix(1e9, 0), live: liveMiB * mebibyte}
	return &process{newPolicy(hostMemory, first), first}
}

func (p *process) step(passed time.Duration, share, mibPerSecond float64) setting {
	p.now.at = p.now.at.Add(passed)
	p.now.cpu += time.Duration(share * float64(passed))
	p.now.allocated += uint64(mibPerSecond * passed.Seconds() * mebibyte)
	return p.next(p.now)
}

func (p *process) run(seconds int, share, mibPerSecond float64) (s setting) {
	for range seconds {
		s = p.step(time.Second, share, mibPerSecond)
	}
	return s
}

func TestSteadyLoads(t *testing.T) {
	for name, tt := range map[string]struct {
		host, liveMiB uint64
		share, rate   float64
		want          setting
	}{
		"an idle API server":           {8 * gibibyte, 100, 0.01, 0.15, setting{15, true}},
		"no allocation at all":         {8 * gibibyte, 100, 0, 0, setting{leastPercent, true}},
		"a small heap that churns":     {8 * gibibyte, 10, 0.01, 0.25, setting{60, true}},
		"a busy one":                   {8 * gibibyte, 100, 1.5, 100, setting{125, false}},
		"a busy one on a small host":   {gibibyte, 100, 1, 100, setting{lowestCeiling, false}},
		"a busy one with a large heap": {64 * gibibyte, 2000, 1.5, 100, setting{lowestCeiling, false}},
		"a busy one with a tiny heap":  {64 * gibibyte, 4, 1, 100, setting{highestCeiling, false}},
	} {
		if got := newProcess(tt.host, tt.liveMiB).run(60, tt.share, tt.rate); got != tt.want {
			t.Errorf("%s: %+v, want %+v", name, got, tt.want)
		}
	}
}

func TestAStartIsCollectedClosely(t *testing.T) {
	if got := newProcess(64*gibibyte, 20).run(5, 2, 200); got != (setting{gcPercent: startPercent}) {
		t.Errorf("%+v", got)
	}
}

func TestABurstEndsTheRestAtOnce(t *testing.T) {
	p := newProcess(8*gibibyte, 100)
	idle := p.run(60, 0.01, 0.1)
	if got := p.step(20*time.Millisecond, 1, 1); !got.resting {
		t.Errorf("one request gave %+v", got)
	}
	if got := p.step(200*time.Millisecond, 1, 100); got.resting || got.gcPercent < 100 {
		t.Errorf("a burst gave %+v", got)
	}
	if got := p.run(4, 0.01, 0.1); got.resting {
		t.Errorf("a pause gave %+v", got)
	}
	if got := p.run(60, 0.01, 0.1); got != idle {
		t.Errorf("afterwards it has %+v, and had %+v", got, idle)
	}
}

func TestAMiddlingLoadChangesNothing(t *testing.T) {
	p := newProcess(8*gibibyte, 100)
	if p.run(60, 0.15, 1).resting {
		t.Error("a busy process came to rest")
	}
	if p.run(10, 0, 0); !p.run(60, 0.15, 1).resting {
		t.Error("a resting process woke")
	}
}
