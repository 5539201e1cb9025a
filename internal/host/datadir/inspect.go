package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/internal/host/layout"
)

// ErrForeign means that a data directory holds a node's state that atoll did not write.
var ErrForeign = errors.New("atoll did not write this data directory")

// Inspect reports whether atoll has claimed the data directory, and changes nothing.
// A directory that is absent, or holds only what users put there beforehand, is
// unclaimed. One that atoll must not use is an error.
func Inspect(p layout.Paths) (claimed bool, err error) {
	if err := checkLocation(p); err != nil {
		return false, err
	}
	content, err := os.ReadFile(p.FormatFile())
	if errors.Is(err, fs.ErrNotExist) {
		return false, refuseForeignState(p)
	}
	if err != nil {
		return false, fmt.Errorf("cannot use %s as the data directory: %w; run as root, or choose another --data-dir", p.Data, err)
	}
	if err := checkFormat(p, string(content)); err != nil {
		return false, err
	}
	return true, nil
}

func checkFormat(p layout.Paths, content string) error {
	if content = trimFormat(content); content == "" {
		return nil
	}
	version, err := strconv.Atoi(content)
	if err != nil || version < 1 {
		return fmt.Errorf("%s is damaged: it holds %.20q and not a format version; if no newer atoll has run here, write %d into it",
			p.FormatFile(), content, firstFormat)
	}
	if version > Format() {
		return fmt.Errorf("%s has format %d, and this atoll knows formats up to %d; use the newer atoll that wrote it",
			p.Data, version, Format())
	}
	return nil
}

func refuseForeignState(p layout.Paths) error {
	found, err := FindState(p)
	if found != "" {
		return fmt.Errorf("%w, and leaves it untouched: %s holds %s but no %s; choose another --data-dir. "+
			"Moving from k0s takes a backup and its restore: `k0s backup`, `k0s reset`, then `atoll restore`",
			ErrForeign, p.Data, found, filepath.Base(p.FormatFile()))
	}
	return err
}

// FindState returns the first file in the data directory that only a node would have written, or nothing.
// It passes over the entries in harmless.
func FindState(p layout.Paths, harmless ...string) (string, error) {
	for _, entry := range p.DataEntries() {
		if entry == p.Images() || entry == p.Manifests() || entry == p.HelmHome() || slices.Contains(harmless, entry) {
			continue
		}
		found, err := firstState(p, entry)
		if err != nil {
			return "", fmt.Errorf("cannot tell whose data %s holds: %w", p.Data, err)
		}
		if found != "" {
			return found, nil
		}
	}
	return "", nil
}

// HalfRestored reports whether a restore has begun in the data directory and not finished.
func HalfRestored(p layout.Paths) bool {
	_, err := os.Lstat(p.RestoreUnfinished())
	return !errors.Is(err, fs.ErrNotExist)
}

// firstState returns the first file at or below entry that only a running node would have written.
func firstState(p layout.Paths, entry string) (found string, err error) {
	// WalkDir follows entry itself if it is a link, as when etcd/ lives on another disk.
	err = fs.WalkDir(os.DirFS(p.Data), filepath.Base(entry), func(name string, d fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case d.IsDir() && d.Name() == "lost+found":
			return fs.SkipDir
		case d.IsDir() || isAuthority(p, filepath.Join(p.Data, name)):
			return nil
		}
		found = name
		return fs.SkipAll
	})
	return found, err
}

// isAuthority reports whether path is a key or certificate that users may supply before the first start.
func isAuthority(p layout.Paths, path string) bool {
	return slices.ContainsFunc([]string{"ca.", "front-proxy-ca.", "sa.", "etcd/ca."}, func(prefix string) bool {
		rest, ok := strings.CutPrefix(path, p.PKI()+"/"+prefix)
		return ok && !strings.Contains(rest, "/")
	})
}
