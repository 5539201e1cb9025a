package worker

import (
	"log/slog"
	"os"
	"path/filepath"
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
