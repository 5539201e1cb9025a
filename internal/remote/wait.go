package remote

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// slots limits how many do something at once.
type slots chan struct{}

func (s slots) take(ctx context.Context) (release func(), err error) {
	select {
	case s <- struct{}{}:
		return sync.OnceFunc(func() { <-s }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// turns is a mutex that one can give up waiting for.
type turns struct {
	once sync.Once
	slot slots
}

func (t *turns) take(ctx context.Context) (release func(), err error) {
	t.once.Do(func() { t.slot = make(slots, 1) })
	return t.slot.take(ctx)
}

// abandonable waits for a call that takes no context. If ctx ends first, discard gets what the call later yields.
func abandonable[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		value, err := call()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// backOff waits for about d, and not equally long in two who collided.
func backOff(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d/2 + rand.N(d)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// within reports whether done is closed before d has passed.
func within(d time.Duration, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(d):
		return false
	}
}
