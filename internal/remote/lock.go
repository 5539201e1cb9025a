package remote

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

//go:embed scripts/lock.sh
var lockScript string

// Lock is a host's lock. A process on the host holds it for as long as it hears from us.
type Lock struct {
	conn    net.Conn
	answers *bufio.Reader
	release context.CancelFunc
	lost    chan struct{}
	// ended is closed after the release or the loss, and after failure is set.
	ended   chan struct{}
	failure error
}

// LockedError means that someone else has a host's lock.
type LockedError struct {
	Holder string
	// Since is by the holder's clock. It is zero if the holder does not tell.
	Since time.Time
}

func (e *LockedError) Error() string {
	since := ""
	if !e.Since.IsZero() {
		since = " since " + e.Since.Local().Format("2006-01-02 15:04:05 MST")
	}
	return fmt.Sprintf("the host is locked by %s%s: wait for that run to end. If it was cut off, the lock frees itself in %s",
		e.Holder, since, defaultSilence)
}

// lockPatience is for the session of a run that was just killed to end, and for racers to get out of each other's way.
const lockPatience = 3 * time.Second

// Lock takes the host's lock, as root. holder tells others who has it. The lock outlives ctx.
func (h *Host) Lock(ctx context.Context, holder string) (*Lock, error) {
	if err := h.Elevate(ctx); err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		lock, err := h.tryLock(ctx, holder)
		var locked *LockedError
		if !errors.As(err, &locked) || time.Since(began) > lockPatience {
			return lock, err
		}
		if err := backOff(ctx, 200*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func (h *Host) tryLock(ctx context.Context, holder string) (*Lock, error) {
	asked := time.Now()
	description := asked.UTC().Format(time.RFC3339) + " " + strings.Join(strings.Fields(holder), " ")
	conn, err := h.Pipe(ctx, Script(lockScript, fmt.Sprintf("%.0f", h.dialer.silenceLimit().Seconds()), description).AsRoot())
	if err != nil {
		return nil, fmt.Errorf("take the lock: %w", err)
	}
	l := &Lock{conn: conn, answers: bufio.NewReader(conn), lost: make(chan struct{}), ended: make(chan struct{})}
	answer, err := abandonable(ctx, func() (string, error) { return l.answers.ReadString('\n') }, func(string) {})
	if err != nil || answer != "held\n" {
		_ = conn.Close()
		if err != nil {
			return nil, fmt.Errorf("take the lock: %w", err)
		}
		return nil, parseHolder(strings.TrimSpace(strings.TrimPrefix(answer, "busy")))
	}
	var held context.Context
	held, l.release = context.WithCancel(context.Background())
	go l.keep(held, asked, h.dialer)
	return l, nil
}

func parseHolder(description string) *LockedError {
	first, rest, _ := strings.Cut(description, " ")
	if since, err := time.Parse(time.RFC3339, first); err == nil {
		return &LockedError{Holder: rest, Since: since}
	}
	if description == "" {
		description = "another run"
	}
	return &LockedError{Holder: description}
}

// keep sends heartbeats. It gives the lock up for lost one heartbeat before the host could give it to another.
func (l *Lock) keep(held context.Context, confirmed time.Time, d *Dialer) {
	defer close(l.ended)
	defer l.conn.Close()
	for {
		_ = l.conn.SetDeadline(confirmed.Add(d.silenceLimit() - d.heartbeat()))
		answers := make(chan error, 1)
		var lost error
		go func() { answers <- l.expect("held\n") }()
		select {
		case <-held.Done():
			l.failure = l.letGo(answers)
			return
		case lost = <-answers:
			// The host speaks unasked only when the lock is gone.
		case <-time.After(d.heartbeat()):
			confirmed = time.Now()
			_, _ = io.WriteString(l.conn, "\n")
			if lost = <-answers; lost == nil {
				continue
			}
		}
		l.failure = fmt.Errorf("the host's lock was lost before its release: %w", cmp.Or(lost, errLockFree))
		close(l.lost)
		return
	}
}

var errLockFree = errors.New("the host has freed it")

func (l *Lock) expect(wanted string) error {
	answer, err := l.answers.ReadString('\n')
	if err == nil && answer != wanted {
		return errLockFree
	}
	return err
}

func (l *Lock) letGo(answers <-chan error) error {
	if half, ok := l.conn.(*streamConn); ok {
		_ = half.CloseWrite()
	}
	if err := <-answers; !errors.Is(err, errLockFree) {
		return fmt.Errorf("release the lock: %w", err)
	}
	return nil
}

// Release frees the lock and waits until the host has. It may be called again.
// After an error the lock is free already, or frees itself.
func (l *Lock) Release() error {
	l.release()
	<-l.ended
	return l.failure
}

// Lost is closed when the lock can no longer be relied on, before anyone else can have taken it for silence. Release does not close it.
func (l *Lock) Lost() <-chan struct{} { return l.lost }
