package images

import (
	"context"
	"fmt"
	"time"

	"github.com/fsnotify/fsnotify"
)

// A file that is being copied is left alone until it has been still this long.
const settleTime = 300 * time.Millisecond

// Watch calls changed whenever dir has changed and come to rest, until ctx ends.
func Watch(ctx context.Context, dir string, changed func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	defer func() { _ = watcher.Close() }()
	if err := watcher.Add(dir); err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	// Fires once at the start too, for what arrived before the watch stood.
	settled := time.AfterFunc(settleTime, changed)
	defer settled.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Events:
		case _ = <-watcher.Errors: //nolint:staticcheck // Events were lost, so something has changed.
		}
		settled.Reset(settleTime)
	}
}
