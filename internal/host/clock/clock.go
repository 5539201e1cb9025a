// Package clock finds out whether this host's time is wrong.
package clock

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/health"
)

// released is before any day on which this executable can run.
var released = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

const (
	// Tolerated is the drift that is no cause for a warning.
	Tolerated = 5 * time.Second
	// Certificates and tokens that were made before a larger step cannot be relied on.
	largeStep = 10 * time.Minute

	advice = "set the time, and run an NTP client"
)

// NoEarlierThanRelease corrects a time from a clock that was never set.
func NoEarlierThanRelease(t time.Time) time.Time {
	if t.Before(released) {
		return released
	}
	return t
}

// Reading is the time of day together with a count that no setting of the clock moves.
type Reading struct {
	Wall    time.Time
	Elapsed time.Duration
}

var started = time.Now()

// Read returns the present.
func Read() Reading {
	now := time.Now()
	return Reading{Wall: now.Round(0), Elapsed: now.Sub(started)}
}

// StepSince returns by how much the clock was set since an earlier reading, if that was a lot.
func (r Reading) StepSince(earlier Reading) (step time.Duration, large bool) {
	step = r.Wall.Sub(earlier.Wall) - (r.Elapsed - earlier.Elapsed)
	return step.Round(time.Second), step.Abs() > largeStep
}

// Peer is what a controller says of the time.
type Peer struct {
	Server string
	// Ahead is how far this host's clock is ahead of the controller's.
	Ahead time.Duration
	// Certificate is the controller's.
	Certificate *x509.Certificate
}

// Judge returns a problem if the clock breaks the cluster, and a health.Warning if it merely drifts.
func Judge(now time.Time, peers []Peer) error {
	if now.Before(released) {
		return fmt.Errorf("this host's clock says %s, which is before this atoll was made, so certificates fail; %s", now.Format(time.DateTime), advice)
	}
	drifting := slices.DeleteFunc(slices.Clone(peers), func(p Peer) bool { return p.Ahead.Abs() <= Tolerated })
	if len(drifting) == 0 {
		return nil
	}
	var differences []string
	broken := len(drifting) == len(peers)
	for _, p := range drifting {
		direction := "ahead of"
		if p.Ahead < 0 {
			direction = "behind"
		}
		differences = append(differences, fmt.Sprintf("%s %s the controller at %s", p.Ahead.Abs().Round(time.Second), direction, p.Server))
		broken = broken && (now.Before(p.Certificate.NotBefore) || now.After(p.Certificate.NotAfter))
	}
	if broken {
		return fmt.Errorf("this host's clock is %s, so certificates fail; on the host that is wrong, %s", strings.Join(differences, " and "), advice)
	}
	return health.Warning(fmt.Errorf("this host's clock is %s; on the host that is wrong, %s", strings.Join(differences, " and "), advice))
}
