package helm

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
)

// digestOf is short enough for a label.
func digestOf(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:16])
}

// localArchive is a chart on this host's disk. The zero value means that there is none.
type localArchive struct {
	path, digest string
	err          error
	// stamp changes with the files' sizes and times, so that they need not be read to see that nothing changed.
	stamp string
}

// archives finds charts on this host's disk.
type archives struct {
	kitDir string

	mu    sync.Mutex
	known map[string]localArchive
}

// find prefers the kit's archive to the source's own path.
func (a *archives) find(source charts.Source) localArchive {
	paths := []string{filepath.Join(a.kitDir, source.KitName())}
	if source.Form() == k0s.ChartAtPath {
		paths = append(paths, source.Chart)
	}
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			return a.read(path, stampOf(target))
		}
	}
	return localArchive{}
}

func (a *archives) read(path, stamp string) localArchive {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.known[path]; known.stamp == stamp && known.err == nil {
		return known
	}
	found := localArchive{path: path, stamp: stamp}
	content, err := charts.ReadLocal(path)
	if err == nil {
		found.digest, err = charts.Digest(content)
	}
	if err != nil {
		found.err = fmt.Errorf("read %s: %w", path, err)
	}
	if a.known == nil {
		a.known = map[string]localArchive{}
	}
	a.known[path] = found
	return found
}

func stampOf(root string) string {
	sum := sha256.New()
	// What cannot be read here fails again, with its reason, when the chart is read.
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		info, err := os.Stat(path)
		if err != nil || entry == nil {
			return nil
		}
		fmt.Fprintln(sum, path, info.Size(), inodeOf(info))
		// A directory that is not a chart may be a whole disk.
		if path == root && entry.IsDir() {
			_, err = os.Stat(filepath.Join(root, "Chart.yaml"))
		}
		return err
	})
	return fmt.Sprintf("%x", sum.Sum(nil))
}
