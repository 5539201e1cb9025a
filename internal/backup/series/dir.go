//go:build linux

package series

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/host/durable"
)

// Dir is a directory that exists. Its calls end with their context even on a network file system that hangs.
type Dir string

// detached leaves work behind when ctx ends.
func detached(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Path returns that of a backup.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// List is part of Place.
func (d Dir) List(ctx context.Context, _ string) ([]string, error) {
	var names []string
	if err := detached(ctx, func() error {
		entries, err := os.ReadDir(string(d))
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return err
	}); err != nil {
		return nil, err
	}
	return names, nil
}

// Put is part of Place. It leaves the disk a reserve, which the datastore or the pods may need.
func (d Dir) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	b, ok := Parse(name)
	if !ok {
		return fmt.Errorf("%.100q is no name of a scheduled backup", name)
	}
	if err := d.MakeRoom(ctx, b, size); err != nil {
		return err
	}
	return detached(ctx, func() error { return durable.Copy(d.Path(name), content, 0o600) })
}

// MakeRoom fails unless size bytes fit. If that makes them fit, the oldest backups of b's series go, but never the last two.
func (d Dir) MakeRoom(ctx context.Context, b Backup, size int64) error {
	names, err := d.List(ctx, "")
	if err != nil {
		return err
	}
	return detached(ctx, func() error {
		for _, left := range names {
			// What a power cut has left of an earlier one.
			if strings.HasPrefix(left, "."+b.Prefix()) && strings.HasSuffix(left, ".tmp") {
				_ = os.Remove(d.Path(left))
			}
		}
		past, _ := b.split(names, b.Time)
		keep := len(past)
		for needed := size; disk.CheckRoom(string(d), needed) != nil; keep-- {
			if keep <= 2 {
				return disk.CheckRoom(string(d), size)
			}
			if info, err := os.Stat(d.Path(past[keep-1].Name())); err == nil {
				needed -= info.Size()
			}
		}
		for _, old := range past[keep:] {
			if err := durable.Remove(d.Path(old.Name())); err != nil {
				return err
			}
		}
		return nil
	})
}

// Remove is part of Place.
func (d Dir) Remove(ctx context.Context, name string) error {
	return detached(ctx, func() error { return durable.Remove(d.Path(name)) })
}
