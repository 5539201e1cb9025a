package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestLoopBacksOffAndStartsAnewAfterASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		runs := make(chan time.Time)
		results := []error{io.EOF, io.EOF, io.EOF, io.EOF, io.EOF, io.EOF, io.EOF, io.EOF, nil, io.EOF, nil}
		next := 0
		f.Loop(Loop{Name: "loop", Every: time.Hour, Run: func(context.Context) error {
			runs <- time.Now()
			next++
			return results[next-1]
		}})
		// The bubble's clock is exact.
		var waits []time.Duration
		var last time.Time
		for i, result := range results {
			at := <-runs
			if i > 0 {
				waits = append(waits, at.Sub(last))
			}
			last = at
			if synctest.Wait(); (len(f.Health.Problems()) > 0) != (result != nil) {
				t.Errorf("after run %d: %v", i, f.Health.Problems())
			}
		}
		hosttest.WantText(t, fmt.Sprint(waits), "[100ms 200ms 400ms 800ms 1.6s 3.2s 5s 5s 1h0m0s 100ms]")
	})
}

func TestAWarningIsNotRetriedSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, runs := newFixture(t), 0
		f.Loop(Loop{Name: "loop", Every: time.Hour, Run: func(context.Context) error {
			runs++
			return health.Warning(io.EOF)
		}})
		time.Sleep(90 * time.Minute)
		if synctest.Wait(); runs != 2 || len(f.Health.Warnings()) != 1 {
			t.Errorf("%d runs, want 2; warnings %v", runs, f.Health.Warnings())
		}
	})
}

func TestPullsDuringARunMergeIntoOneMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, trigger, runs := newFixture(t), NewTrigger(), 0
		f.Loop(Loop{Name: "loop", Every: time.Hour, Trigger: trigger, Run: func(context.Context) error {
			if runs++; runs == 1 {
				trigger.Pull()
				trigger.Pull()
			}
			return nil
		}})
		if synctest.Wait(); runs != 2 {
			t.Errorf("%d runs, want 2", runs)
		}
	})
}

func TestStoppedLoopReportsNothing(t *testing.T) {
	f := newFixture(t)
	f.Loop(Loop{Name: "loop", Every: time.Hour, Run: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}})
	if f.Stop(); f.log() != "" || len(f.Health.Problems()) > 0 {
		t.Errorf("logged %q, problems %v", f.log(), f.Health.Problems())
	}
}

func TestUntil(t *testing.T) {
	cause := errors.New("the cause")
	for _, tt := range []struct {
		name  string
		third func(*fixture) error
		want  error
	}{
		{"success", func(*fixture) error { return nil }, nil},
		{"permanent error, wrapped", func(*fixture) error { return fmt.Errorf("join: %w", Permanent(cause)) }, cause},
		{"the daemon fails", func(f *fixture) error { f.Fail(cause); return io.EOF }, cause},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, attempts := newFixture(t), 0
				err := f.Until(f.ctx, "join", func(context.Context) error {
					if attempts++; attempts < 3 {
						return errors.New("no answer")
					} else if attempts > 3 {
						t.Fatal("tried again")
					}
					hosttest.WantText(t, fmt.Sprint(f.Health.Problems()), "join no answer")
					return tt.third(f)
				})
				if !errors.Is(err, tt.want) || attempts != 3 || len(f.Health.Problems()) > 0 {
					t.Errorf("%v after %d attempts, problems %v", err, attempts, f.Health.Problems())
				}
			})
		})
	}
}

func TestProbeFailureCountsOnlyAfterTheStartupGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.Health.Report("child", errors.New("why it last exited"))
		process := &Process{group: f.Group, program: Program{Name: "child", Probe: neverReady}}
		f.Go(func(ctx context.Context) { process.probe(ctx, func() {}) })
		time.Sleep(startupGrace - time.Second)
		hosttest.WantText(t, fmt.Sprint(f.Health.Problems()), "why it last exited")
		time.Sleep(2 * time.Second)
		hosttest.WantText(t, fmt.Sprint(f.Health.Problems()), "is running but not working: not yet")
	})
}
