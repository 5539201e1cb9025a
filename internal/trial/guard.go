package trial

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/swap"
)

const (
	// A host that has died so often under the candidate may be dying of it.
	mostStarts = 5
	// An outage of so many times the trial's limit makes the guard ask whether the candidate is its cause.
	longOutage = 6
)

// Guard runs a candidate as its child, and judges it.
type Guard struct {
	Executable swap.Executable
	Log        *slog.Logger
	// Args are the daemon's, with the program's name.
	Args []string
	// Components asks the daemon for its last probes.
	Components func(context.Context) (health.History, error)
	// InReach reports whether a daemon that works would have an API. It must not depend on the daemon.
	InReach func(context.Context) bool
	// Steady is how long the candidate must stay healthy.
	Steady time.Duration
	// Cleared returns once the programs of a daemon that has ended are gone.
	Cleared func()
}

// Run carries out the trial that is pending, if there is one, and reports whether the host has a new executable now.
// No child is left when it returns. A trial that ctx ends is taken up again by the next Run.
func (g Guard) Run(ctx context.Context) (replaced bool) {
	for ctx.Err() == nil {
		r, err := g.Executable.Recover()
		if err != nil {
			g.Log.Warn("cannot tidy up after the last update", "error", err)
		}
		if r.Verdict != swap.Pending {
			return false
		}
		g.Log.Info("trying a new executable", "version", r.To, "limit", r.Limit())
		switch err = g.judge(ctx, r); {
		case err == nil:
			g.Log.Info("the new executable has passed its trial", "version", r.To)
			return true
		case errors.Is(err, swap.ErrSuperseded):
		case ctx.Err() != nil:
			_ = g.Executable.CountStart(r.ID, -1)
		default:
			g.Log.Warn("returning to the old executable", "version", r.From, "because", err)
			if err := g.Executable.Reject(r.ID, err.Error()); err != nil {
				g.Log.Warn("cannot record that", "error", err)
			}
			return false
		}
	}
	return false
}

var errLongOutage = errors.New("the API is out of reach")

func (g Guard) judge(ctx context.Context, r swap.Record) error {
	if r.Starts >= mostStarts {
		return fmt.Errorf("the host or its daemon died %d times during the trial", r.Starts)
	}
	if err := g.Executable.CountStart(r.ID, 1); err != nil {
		return err
	}
	// Once may be chance.
	for blamed := 0; blamed < 2; {
		err := g.under(ctx, g.Executable.Candidate(), func(ctx context.Context) error {
			if err := g.watch(ctx, r); err != nil {
				return err
			}
			return g.commit(r)
		})
		if !errors.Is(err, errLongOutage) {
			return err
		}
		g.Log.Warn("the API has long been out of reach; running the old executable for a moment, to see whether the new one is the cause")
		if blamed++; g.under(ctx, supervise.Self, func(ctx context.Context) error { return g.awaitReach(ctx, r.Limit()) }) != nil {
			blamed = 0
		}
	}
	return errors.New("the API is in reach with the old executable, and not with the new one")
}

// commit counts a swap as done once the file is in place, even if the record could not follow.
func (g Guard) commit(r swap.Record) error {
	err := g.Executable.Commit(r.ID)
	if err == nil || errors.Is(err, swap.ErrSuperseded) {
		return err
	}
	if now, _ := g.Executable.Recover(); now.Verdict == swap.Committed {
		return nil
	}
	return fmt.Errorf("it could not be put in place: %w", err)
}

// watch returns nil once the daemon has been healthy for long enough. Time counts against it only while the API is in reach.
func (g Guard) watch(ctx context.Context, r swap.Record) error {
	now := time.Now()
	lastFault, lastReach, lastOutage := now, now, now
	var asked time.Time
	var inReach time.Duration
	for ; pause(ctx, g.Steady/25); now = time.Now() {
		if last := g.Executable.Last(); last.ID != r.ID || last.Verdict != swap.Pending {
			return swap.ErrSuperseded
		}
		faults := g.faults(ctx, r)
		if len(faults) == 0 && now.Sub(lastFault) >= g.Steady {
			return nil
		} else if len(faults) == 0 {
			continue
		}
		if lastFault = time.Now(); now.Sub(asked) < g.Steady/5 {
			continue
		}
		if asked = now; !g.InReach(ctx) {
			lastOutage = time.Now()
		} else if lastReach.Before(lastOutage) {
			lastReach = now
		} else {
			lastReach, inReach = now, inReach+now.Sub(lastReach)
		}
		// After an outage the daemon needs a moment, which a link that fails all the time never gives it.
		recovered := now.Sub(lastOutage) > r.Limit()/2
		switch {
		case inReach > r.Limit() && recovered, inReach > longOutage*r.Limit():
			return fmt.Errorf("it was not healthy after %s: %s", r.Limit(), strings.Join(faults, "; "))
		case now.Sub(lastReach) > longOutage*r.Limit():
			return errLongOutage
		}
	}
	return context.Cause(ctx)
}

func (g Guard) faults(ctx context.Context, r swap.Record) []string {
	history, err := g.Components(ctx)
	if err != nil || len(history.Probes) == 0 {
		return []string{"its daemon does not answer"}
	}
	return Faults(history, r.Troubled)
}

func (g Guard) awaitReach(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause(ctx, g.Steady) {
		if g.InReach(ctx) {
			return nil
		}
	}
	return errLongOutage
}

// pause reports whether the work should go on.
func pause(ctx context.Context, d time.Duration) bool {
	supervise.Trigger(nil).Await(ctx, d)
	return ctx.Err() == nil
}
