// Package sharedsql mends two faults that kine has when several of them share one database server.
package sharedsql

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/server"
)

// Register puts the mended drivers in place of kine's.
func Register() {
	for _, scheme := range []string{"postgres", "postgresql", "mysql"} {
		open, _ := drivers.Get(scheme)
		drivers.Register(scheme, func(ctx context.Context, wg *sync.WaitGroup, config *drivers.Config) (bool, server.Backend, error) {
			elects, inner, err := open(ctx, wg, config)
			return elects, &backend{Backend: inner}, err
		})
	}
}

type backend struct {
	server.Backend
	watched atomic.Int64
}

func (b *backend) Start(ctx context.Context) error {
	if err := b.Backend.Start(ctx); err != nil {
		return err
	}
	go func() {
		for ctx.Err() == nil {
			b.follow(ctx)
			time.Sleep(time.Second)
		}
	}()
	return nil
}

// follow notes each revision that the watchers are sent, until its own watch ends.
func (b *backend) follow(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	revision, _, err := b.Get(ctx, server.HealthKey, 0, true)
	if err != nil {
		return
	}
	for batch := range b.Watch(ctx, revision+1).Eventc {
		b.watched.Store(max(b.watched.Load(), batch.CurrentRev))
	}
}

// CurrentRevision is what watchers are told that they have reached. kine's own can stay behind another's writes
// until it writes itself, and an API server that is starting waits for that revision before it writes anything.
func (b *backend) CurrentRevision(ctx context.Context) (int64, error) {
	own, err := b.Backend.CurrentRevision(ctx)
	return max(own, b.watched.Load()), err
}

const createTries = 5

// Create reads the key back. A kine that fills a gap in the revisions can take the row's ID, and the create is then acknowledged with no row.
func (b *backend) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	for range createTries {
		revision, err := b.Backend.Create(ctx, key, value, lease)
		if err != nil {
			return revision, err
		}
		if _, stored, err := b.Get(ctx, key, revision, true); err != nil || stored != nil && stored.ModRevision == revision {
			return revision, err
		}
	}
	return 0, errors.New("the database has stored no row for " + key)
}
