package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/wipe"
)

// RepairStore starts containerd's store anew if one of its databases is damaged. With such a file containerd either does not
// start, or makes a new one and then fails on every layer that is in the way. containerd must not be running.
func RepairStore(ctx context.Context, log *slog.Logger, root, state string) error {
	metadata := filepath.Join(root, "io.containerd.metadata.v1.bolt", "meta.db")
	stores := []string{filepath.Join(root, "io.containerd.snapshotter.v1.overlayfs"), filepath.Join(root, "io.containerd.snapshotter.v1.native")}
	var fault error
	for _, store := range stores {
		layers, _ := os.ReadDir(filepath.Join(store, "snapshots"))
		for _, file := range []string{metadata, filepath.Join(store, "metadata.db")} {
			if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) && len(layers) > 0 {
				fault = errors.New(file + " is missing")
			}
		}
		fault = cmp.Or(fault, damage(filepath.Join(store, "metadata.db")))
	}
	if fault = cmp.Or(fault, damage(metadata)); fault == nil {
		return nil
	}
	if running, _ := fs.Glob(os.DirFS(state), "io.containerd.runtime.v2.task/*/*"); len(running) > 0 {
		return fmt.Errorf("%w, and running pods use its layers; reboot this host, and atoll rebuilds the image store", fault)
	}
	log.Warn("rebuilding the image store; images that are in no archive must be pulled again", "because", fault)
	// An empty file has an interrupted repair taken up again.
	if err := errors.Join(durable.MkdirAll(filepath.Dir(metadata), 0o711), durable.WriteFile(metadata, nil, 0o600)); err != nil {
		return err
	}
	for _, store := range stores {
		if err := errors.Join(wipe.Tree(ctx, filepath.Join(store, "snapshots")), durable.Remove(filepath.Join(store, "metadata.db"))); err != nil {
			return err
		}
	}
	return durable.Remove(metadata)
}

// damage says what is provably wrong with a database. One that merely cannot be opened now has nothing.
func damage(file string) (fault error) {
	info, err := os.Stat(file)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	} else if info.Size() == 0 {
		return errors.New(file + " is empty")
	}
	// The library panics at a bad page, and reads the file through a mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			fault = fmt.Errorf("%s is damaged (%v)", file, cause)
		}
	}()
	db, err := bolt.Open(file, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) || err != nil && info.Size() < 4*int64(os.Getpagesize()) {
		return fmt.Errorf("%s is damaged (%w)", file, err)
	} else if err != nil {
		return nil
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New(file + " is truncated")
		}
		visit(tx.Cursor())
		return nil
	})
}

// visit touches every page below a bucket.
func visit(cursor *bolt.Cursor) {
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		if value != nil {
			continue
		}
		if bucket := cursor.Bucket().Bucket(key); bucket != nil {
			visit(bucket.Cursor())
		}
	}
}
