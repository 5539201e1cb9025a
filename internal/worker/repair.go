package worker

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"atoll.dev/atoll/internal/host/wipe"
)

func isEmptyFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == 0
}

// dropEmptyCheckpoints removes those that a power cut has emptied. The
// kubelet does not start with one, and derives a missing one from its pods.
func (w *Worker) dropEmptyCheckpoints(log *slog.Logger) {
	entries, _ := os.ReadDir(w.Paths.KubeletRoot)
	for _, entry := range entries {
		path := filepath.Join(w.Paths.KubeletRoot, entry.Name())
		if checkpoint, _ := filepath.Match("*_state", entry.Name()); checkpoint && isEmptyFile(path) {
			log.Warn("removing an empty checkpoint", "file", path)
			_ = os.Remove(path) // if it stays, the kubelet's own error names it
		}
	}
}

// dropUnindexedLayers starts containerd's store anew when a power cut has emptied the index of its layers.
// containerd would make a new index by itself, and then fail on every layer that is in the way.
func (w *Worker) dropUnindexedLayers(log *slog.Logger) error {
	layers := filepath.Join(w.Paths.ContainerdRoot(), "io.containerd.snapshotter.v1.overlayfs")
	index := filepath.Join(layers, "metadata.db")
	if !isEmptyFile(index) {
		return nil
	}
	// Once containerd has run since the boot, pods may be using the layers.
	if _, err := os.Stat(w.Paths.ContainerdState()); !errors.Is(err, fs.ErrNotExist) {
		return errors.New(index + " is empty; reboot this host, and atoll rebuilds the image store")
	}
	log.Warn("rebuilding the image store, as its index is empty; images that are in no archive must be pulled again", "file", index)
	// The index goes last, so that an interrupted repair is taken up again.
	if err := errors.Join(
		wipe.Tree(context.Background(), filepath.Join(w.Paths.ContainerdRoot(), "io.containerd.metadata.v1.bolt")),
		wipe.Tree(context.Background(), filepath.Join(layers, "snapshots")),
	); err != nil {
		return err
	}
	return os.Remove(index)
}
