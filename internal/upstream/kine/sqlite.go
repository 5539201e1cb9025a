package kine

import (
	"context"
	"sync"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/server"
)

// queueSQLiteWriters serves them in the order of their arrival. With SQLite's own way
// of waiting, each sleeps for up to 100 ms between tries, while later ones overtake it.
func queueSQLiteWriters() {
	open, _ := drivers.Get("sqlite")
	drivers.Register("sqlite", func(ctx context.Context, wg *sync.WaitGroup, config *drivers.Config) (bool, server.Backend, error) {
		elects, inner, err := open(ctx, wg, config)
		return elects, queued{inner, make(chan struct{}, 1)}, err
	})
}

type queued struct {
	server.Backend
	turn chan struct{}
}

func (q queued) inTurn(ctx context.Context, write func() error) error {
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
		return write()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q queued) Create(ctx context.Context, key string, value []byte, lease int64) (revision int64, err error) {
	err = q.inTurn(ctx, func() (err error) {
		revision, err = q.Backend.Create(ctx, key, value, lease)
		return err
	})
	return revision, err
}

func (q queued) Update(ctx context.Context, key string, value []byte, expected, lease int64) (revision int64, stored *server.KeyValue, done bool, err error) {
	err = q.inTurn(ctx, func() (err error) {
		revision, stored, done, err = q.Backend.Update(ctx, key, value, expected, lease)
		return err
	})
	return revision, stored, done, err
}

func (q queued) Delete(ctx context.Context, key string, expected int64) (revision int64, stored *server.KeyValue, done bool, err error) {
	err = q.inTurn(ctx, func() (err error) {
		revision, stored, done, err = q.Backend.Delete(ctx, key, expected)
		return err
	})
	return revision, stored, done, err
}
