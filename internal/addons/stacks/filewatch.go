package stacks

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"

	"atoll.dev/atoll/internal/supervise"
)

const (
	// Files are read once they have been still this long,
	settleTime = time.Second
	// or at the latest after this long, as some other file among them may never be.
	longestUnrest = 10 * time.Second
)

// fileWatch tells of changes in a directory and in those directly below it.
type fileWatch struct {
	// watcher is nil on a host that is out of inotify instances. The periodic scan remains.
	watcher    *fsnotify.Watcher
	lastEvent  atomic.Pointer[time.Time]
	firstDelay time.Time
}

func watchFiles(g *supervise.Group, changed supervise.Trigger) *fileWatch {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		g.Log.Warn("changes to stacks are noticed only once a minute", "component", componentName, "error", err)
		return &fileWatch{}
	}
	w := &fileWatch{watcher: watcher}
	g.Go(func(ctx context.Context) {
		defer watcher.Close()
		for {
			select {
			case <-ctx.Done():
				return
			case <-watcher.Events:
			case _ = <-watcher.Errors: //nolint:staticcheck // Events were lost, so something has changed.
			}
			w.lastEvent.Store(new(time.Now()))
			changed.Pull()
		}
	})
	return w
}

func (w *fileWatch) follow(dir string) {
	if w.watcher == nil {
		return
	}
	if w.watcher.Add(dir) != nil {
		// The scan says what is wrong with it.
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.Type().IsRegular() && !isHidden(entry.Name()) {
			_ = w.watcher.Add(filepath.Join(dir, entry.Name()))
		}
	}
}

// unrest returns how long to wait before the files are read.
func (w *fileWatch) unrest() time.Duration {
	if w.firstDelay.IsZero() {
		w.firstDelay = time.Now()
	}
	if last := w.lastEvent.Load(); last != nil && time.Since(*last) < settleTime && time.Since(w.firstDelay) < longestUnrest {
		return max(time.Millisecond, settleTime-time.Since(*last))
	}
	w.firstDelay = time.Time{}
	return 0
}
