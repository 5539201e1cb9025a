package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/clock"
	"atoll.dev/atoll/internal/supervise"
)

func TestAClockIn1970IsNamedAndItsCorrectionStartsTheDaemonOver(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	log := slog.New(slog.DiscardHandler)
	d := &daemon{group: supervise.NewGroup(log, health.NewTracker(log), nil, fail)}
	d.Worker.Paths.Data = t.TempDir()
	defer d.group.Stop()
	var set atomic.Bool
	d.watchClock(func() clock.Reading {
		now := clock.Read()
		if !set.Load() {
			now.Wall = time.Unix(0, 0).Add(now.Elapsed)
		}
		return now
	})
	if err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return strings.Contains(fmt.Sprint(d.group.Health.Problems()), "this host's clock says 19"), nil
	}); err != nil {
		t.Fatalf("the problems are %v: %v", d.group.Health.Problems(), err)
	}
	set.Store(true)
	select {
	case <-ctx.Done():
	case <-time.After(time.Minute):
	}
	if cause := context.Cause(ctx); !errors.Is(cause, supervise.ErrStartOver) {
		t.Fatalf("after the clock was set, the daemon ends with %v", cause)
	}
}
