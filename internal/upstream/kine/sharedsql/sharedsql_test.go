package sharedsql

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"k8s.io/apimachinery/pkg/util/wait"
)

// open returns kine's own backend, not started. SQLite stands in for the server, as the code above the driver is the same.
func open(t *testing.T, file string) server.Backend {
	t.Helper()
	var running sync.WaitGroup
	_, inner, err := sqlite.New(t.Context(), &running, &drivers.Config{
		DataSourceName: file + "?_journal_mode=WAL&_busy_timeout=30000&_txlock=immediate", CompactBatchSize: 1000, PollBatchSize: 500, PollInterval: 10 * time.Millisecond,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(running.Wait)
	return inner
}

// stuck has lost track of the revision. kine does so in a race: another writes between a refused create and the next poll.
type stuck struct{ server.Backend }

func (stuck) CurrentRevision(context.Context) (int64, error) { return 1, nil }

func TestTheRevisionFollowsAnothersWrites(t *testing.T) {
	file, ctx := filepath.Join(t.TempDir(), "state.db"), t.Context()
	first, second := open(t, file), &backend{Backend: stuck{open(t, file)}}
	startErr := errors.Join(first.Start(ctx), second.Start(ctx))
	want, err := first.Create(ctx, "/key", nil, 0)
	if err := errors.Join(startErr, err); err != nil {
		t.Fatal(err)
	}
	if err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		// The writes go on, as the second may have begun to follow only after the one above.
		_, createErr := first.Create(ctx, "/"+rand.Text(), nil, 0)
		got, err := second.CurrentRevision(ctx)
		return got >= want, errors.Join(createErr, err)
	}); err != nil {
		t.Fatalf("the revision does not reach %d: %v", want, err)
	}
}

// losing acknowledges some creates as kine does when their row's ID was taken.
type losing struct {
	server.Backend
	losses int
}

func (l *losing) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	if l.losses--; l.losses >= 0 {
		return l.CurrentRevision(ctx)
	}
	return l.Backend.Create(ctx, key, value, lease)
}

func TestOnlyAStoredCreateIsAcknowledged(t *testing.T) {
	for losses, stored := range map[int]bool{0: true, 2: true, createTries: false} {
		b := &backend{Backend: &losing{open(t, filepath.Join(t.TempDir(), "state.db")), losses}}
		if err := b.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
		_, err := b.Create(t.Context(), "/key", []byte("value"), 0)
		_, found, getErr := b.Get(t.Context(), "/key", 0, false)
		if getErr != nil || (err == nil) != stored || (found != nil) != stored {
			t.Errorf("after %d losses, the create gives %v, and reading gives %v, %v", losses, err, found, getErr)
		}
		if _, err := b.Create(t.Context(), "/key", nil, 0); stored && !errors.Is(err, server.ErrKeyExists) {
			t.Errorf("a second create gives %v", err)
		}
	}
}
