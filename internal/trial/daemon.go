package trial

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/swap"
)

// Daemon is the running one of this host, as its status socket shows it.
type Daemon struct{ Socket string }

// Begin proves a staged file, and has the daemon stop and try it. An id says which update this is.
func (d Daemon) Begin(ctx context.Context, id, staged string, limit time.Duration) (swap.Executable, error) {
	s, err := status.Get(ctx, d.Socket)
	if err != nil {
		return "", err
	}
	if s.Executable == "" {
		return "", errors.New("the running daemon cannot try another executable; restart it, with its config in a file")
	}
	executable := swap.Executable(s.Executable)
	p := swap.Proposal{ID: id, From: s.Version, Seconds: max(1, int(limit.Seconds()))}
	if p.To, err = swap.Prove(ctx, staged, ""); err != nil {
		return "", err
	}
	if s.OnTrial {
		// Its guard takes the new proposal up by itself.
		last := executable.Last()
		p.From, p.Troubled = last.From, last.Troubled
		return executable, executable.Propose(staged, p)
	}
	history, err := status.Components(ctx, d.Socket, 1)
	if err != nil {
		return "", err
	}
	p.Troubled = excuses(history)
	if err := executable.Propose(staged, p); err != nil {
		return "", err
	}
	return executable, status.StartOver(ctx, d.Socket)
}

// Outcome is nil once the daemon works with the file that a record has committed, and wraps ErrUnsettled until there is more to say.
func (d Daemon) Outcome(ctx context.Context, r swap.Record) error {
	s, statusErr := status.Get(ctx, d.Socket)
	history, historyErr := status.Components(ctx, d.Socket, 1)
	faults := Faults(history, r.Troubled)
	switch {
	case statusErr != nil || historyErr != nil:
		return fmt.Errorf("%w: the daemon does not answer", ErrUnsettled)
	case s.OnTrial || r.Verdict == swap.Pending:
		return fmt.Errorf("%w: %s", ErrUnsettled, strings.Join(append([]string{r.To + " is on trial"}, faults...), "; "))
	case len(faults) > 0 && r.Verdict == swap.Committed:
		return fmt.Errorf("%w: %s", ErrUnsettled, strings.Join(faults, "; "))
	}
	return r.Failure()
}

// ErrUnsettled means that the host is still in the middle of an update.
var ErrUnsettled = errors.New("the update has not settled")

// Try is Begin, and then waits for the outcome. The trial goes on without the caller.
func (d Daemon) Try(ctx context.Context, staged string, limit time.Duration) (swap.Record, error) {
	id := rand.Text()
	executable, err := d.Begin(ctx, id, staged, limit)
	if err != nil {
		return swap.Record{}, err
	}
	// The daemon stops and starts twice.
	deadline := time.Now().Add(2*limit + 2*stopLimit)
	for pause(ctx, 100*time.Millisecond) {
		r := executable.Last()
		if r.ID != id {
			return swap.Record{}, swap.ErrSuperseded
		}
		if err := d.Outcome(ctx, r); !errors.Is(err, ErrUnsettled) {
			return r, nil
		} else if time.Now().After(deadline) {
			return r, errors.Join(r.Failure(), fmt.Errorf("%w\nthe host goes on by itself; `atoll update status` there says how it stands", err))
		}
	}
	return swap.Record{}, context.Cause(ctx)
}
