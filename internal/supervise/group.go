// Package supervise runs a node's child processes and background loops, restarts
// what fails, and stops everything in the reverse of the order it was started in.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"atoll.dev/atoll/internal/health"
)

// Group owns running processes and loops.
type Group struct {
	Log    *slog.Logger
	Health *health.Tracker

	pidFile func(component string) string
	fail    context.CancelCauseFunc

	mu    sync.Mutex
	stops []func()
}

// NewGroup returns an empty group. fail is told of an error that retrying cannot cure.
func NewGroup(log *slog.Logger, tracker *health.Tracker, pidFile func(string) string, fail context.CancelCauseFunc) *Group {
	return &Group{Log: log, Health: tracker, pidFile: pidFile, fail: fail}
}

// Sub returns an empty group that reports like g, for members that start and stop together.
// The caller stops it.
func (g *Group) Sub() *Group { return NewGroup(g.Log, g.Health, g.pidFile, g.fail) }

// Fail ends the daemon with err.
func (g *Group) Fail(err error) { g.fail(err) }

// ErrStartOver has a daemon that fails with it stop all that it runs and begin anew from what is on disk.
var ErrStartOver = errors.New("starting over")

// StartOver fails the daemon with ErrStartOver.
func (g *Group) StartOver(because string) {
	g.fail(fmt.Errorf("%w, because %s", ErrStartOver, because))
}

// Go runs work until the group stops, which cancels its context and waits for it.
func (g *Group) Go(work func(ctx context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	g.OnStop(func() {
		cancel()
		<-done
	})
}

// OnStop runs stop after everything added later has stopped.
func (g *Group) OnStop(stop func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stops = append(g.stops, stop)
}

// Stop ends all members, newest first.
func (g *Group) Stop() {
	g.mu.Lock()
	stops := g.stops
	g.stops = nil
	g.mu.Unlock()
	for _, stop := range slices.Backward(stops) {
		stop()
	}
}
