package supervise

import (
	"context"
	"errors"
	"time"

	"atoll.dev/atoll/internal/health"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// Trigger wakes a loop early. Pulls that arrive during a run merge into one more run.
type Trigger chan struct{}

// NewTrigger returns a trigger that has not been pulled.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Pull never blocks.
func (t Trigger) Pull() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// Loop keeps one output as it should be: it reads, derives, writes and waits.
type Loop struct {
	// Name is the component under which failures are reported.
	Name string
	// Needs names the components whose problems explain this one's.
	Needs []string
	// Every is the time between runs that succeed or end in a health.Warning. A failed run is retried sooner.
	Every time.Duration
	// Trigger is optional.
	Trigger Trigger
	Run     func(ctx context.Context) error
}

// Loop starts l.
func (g *Group) Loop(l Loop) {
	g.Health.Expect(l.Name, l.Needs...)
	g.Go(func(ctx context.Context) {
		defer g.Health.Forget(l.Name)
		var retry backoff
		for {
			err := l.Run(ctx)
			if ctx.Err() != nil {
				return
			}
			g.Health.Report(l.Name, err)
			wait := l.Every
			if err != nil && !health.IsWarning(err) {
				wait = min(wait, retry.next(lastRetry))
			} else {
				retry.reset()
			}
			if !pause(ctx, wait, l.Trigger) {
				return
			}
		}
	})
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error that waiting cannot cure, such as a wrong token.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool { return errors.As(err, &permanentError{}) }

// Until retries a step of the start sequence until it succeeds or fails permanently.
// Meanwhile `status` shows under name what it is waiting for.
func (g *Group) Until(ctx context.Context, name string, step func(ctx context.Context) error) error {
	defer g.Health.Forget(name)
	g.Health.Expect(name)
	var retry backoff
	for {
		err := step(ctx)
		if err == nil || IsPermanent(err) {
			return err
		}
		if ctx.Err() == nil {
			g.Health.Report(name, err)
		}
		if !pause(ctx, retry.next(time.Second), nil) {
			return context.Cause(ctx)
		}
	}
}

type backoff struct{ delay time.Duration }

func (b *backoff) next(limit time.Duration) time.Duration {
	b.delay = min(max(2*b.delay, firstRetry), limit)
	return b.delay
}

func (b *backoff) reset() { b.delay = 0 }

// pause waits for d or the trigger, and reports whether the work should go on.
func pause(ctx context.Context, d time.Duration, trigger Trigger) bool {
	select {
	case <-ctx.Done():
		return false
	case <-trigger:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Await waits for a pull, at most for limit or until ctx ends.
func (t Trigger) Await(ctx context.Context, limit time.Duration) { pause(ctx, limit, t) }
