package kine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/k3s-io/kine/pkg/server"
)

// held finishes a write only when it is told to.
type held struct {
	server.Backend
	finish chan struct{}
	keys   []string
}

func (h *held) Create(_ context.Context, key string, _ []byte, _ int64) (int64, error) {
	h.keys = append(h.keys, key)
	<-h.finish
	return int64(len(h.keys)), nil
}

func TestWritersTakeTurnsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := &held{finish: make(chan struct{})}
		q := queued{inner, make(chan struct{}, 1)}
		for i, key := range []string{"a", "b", "c"} {
			go func() {
				if revision, err := q.Create(t.Context(), key, nil, 0); err != nil || revision != int64(i+1) {
					t.Errorf("%s got the revision %d (%v)", key, revision, err)
				}
			}()
			synctest.Wait()
		}
		if len(inner.keys) != 1 {
			t.Errorf("these write at once: %q", inner.keys)
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if _, _, done, err := q.Delete(gone, "a", 1); done || !errors.Is(err, context.Canceled) {
			t.Errorf("a writer that has given up got %t, %v", done, err)
		}
		close(inner.finish)
		synctest.Wait()
	})
}
