// Package quiet keeps a library that repeats itself from filling the log.
package quiet

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// A message passes this many times. Then it must wait, twice as long each time.
	burst       = 5
	firstPause  = 10 * time.Second
	lastPause   = 10 * time.Minute
	maxMessages = 1000
)

type repeats struct {
	passed, dropped int
	last            time.Time
	pause           time.Duration
}

type memory struct {
	mu       sync.Mutex
	messages map[string]*repeats
}

type handler struct {
	slog.Handler
	*memory
}

// NewHandler passes a repeated message on to next ever more seldom, with the count of those it has dropped.
func NewHandler(next slog.Handler) slog.Handler {
	return handler{next, &memory{messages: map[string]*repeats{}}}
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.memory}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.memory}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	dropped, passes := h.admit(record.Message, record.Time)
	if !passes {
		return nil
	}
	if dropped > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("repeated", dropped))
	}
	return h.Handler.Handle(ctx, record)
}

func (m *memory) admit(message string, now time.Time) (dropped int, passes bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.messages[message]
	if r == nil || now.Sub(r.last) > 2*lastPause {
		if len(m.messages) >= maxMessages {
			clear(m.messages)
		}
		r = &repeats{}
		m.messages[message] = r
	}
	if r.passed > 0 && now.Sub(r.last) < r.pause {
		r.dropped++
		return 0, false
	}
	if r.passed++; r.passed >= burst {
		r.pause = min(max(2*r.pause, firstPause), lastPause)
	}
	dropped, r.dropped, r.last = r.dropped, 0, now
	return dropped, true
}
