package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// probe reports the verdicts on one run of the process. While that is starting,
// the reason for the previous exit stands, as it is the better explanation.
func (p *Process) probe(ctx context.Context, markPassed func()) {
	started, passed := time.Now(), false
	for {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		err := p.program.Probe(attempt)
		cancel()
		if ctx.Err() != nil {
			return
		}
		p.healthy.Store(err == nil)
		wait := failingProbeInterval
		switch {
		case err == nil:
			passed, wait = true, healthyProbeInterval
			p.group.Health.Report(p.program.Name, nil)
			p.markReady()
			markPassed()
		case !passed && time.Since(started) < startupGrace:
			wait = startingProbeInterval
		default:
			p.group.Health.Report(p.program.Name, fmt.Errorf("is running but not working: %w", err))
		}
		if !pause(ctx, wait, nil) {
			return
		}
	}
}

const (
	defaultHungAfter = 90 * time.Second
	// So many checks in a row must fail. They are counted, as a daemon that was held up itself has seen nothing.
	hungChecks = 4
)

var errHung = errors.New("hung, and was killed to be restarted")

// watchForHang begins once the process has worked: a large datastore may take any time to open.
func (p *Process) watchForHang(ctx context.Context, passed <-chan struct{}, hung chan<- error) {
	select {
	case <-passed:
	case <-ctx.Done():
		return
	}
	interval := cmp.Or(p.program.HungAfter, defaultHungAfter) / hungChecks
	for failures := 0; pause(ctx, interval, nil); {
		err := p.alive(ctx, min(probeTimeout, interval))
		if failures++; err == nil {
			failures = 0
		} else if failures == hungChecks {
			hung <- fmt.Errorf("%w: %w", errHung, err)
			return
		}
	}
}

func (p *Process) alive(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if p.program.Alive != nil {
		return p.program.Alive(ctx)
	}
	if err := p.program.Probe(ctx); err != nil && ctx.Err() != nil {
		return err
	}
	return nil
}
