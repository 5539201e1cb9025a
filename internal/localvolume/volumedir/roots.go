package volumedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

// Roots are the directories in which a node has made volumes.
type Roots struct{ layout.Paths }

// Default is the root unless the config or a class names another. A reset leaves it.
func (r Roots) Default() string { return filepath.Join(r.Data, "volumes") }

// list names the other roots, one on each line, as a reset reads no config.
func (r Roots) list() string { return filepath.Join(r.Default(), "other-directories") }

func (r Roots) others() ([]string, error) {
	text, err := os.ReadFile(r.list())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return !filepath.IsAbs(line) }), err
}

// Prepare makes a root and remembers it. One that exists keeps its mode, as it may be the user's.
func (r Roots) Prepare(root string) error {
	if root == r.Default() {
		return makeIfMissing(root)
	}
	if err := r.checkLasting(root); err != nil {
		return err
	}
	others, err := r.others()
	if err == nil && !slices.Contains(others, root) {
		if err = makeIfMissing(r.Default()); err == nil {
			err = durable.WriteFile(r.list(), []byte(strings.Join(append(others, root), "\n")+"\n"), 0o600)
		}
	}
	if err != nil {
		return err
	}
	return makeIfMissing(root)
}

func makeIfMissing(dir string) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.MkdirAll(dir, 0o700)
}

func (r Roots) checkLasting(root string) error {
	if err := v1beta1.CheckVolumePath(root); err != nil {
		return fmt.Errorf("%q %w", root, err)
	}
	target := datadir.Resolve(root)
	if err := v1beta1.CheckVolumePath(target); err != nil {
		return fmt.Errorf("%s leads to %q, which %w", root, target, err)
	}
	for _, doomed := range append(r.DataEntries(), r.KubeletRoot, r.Run) {
		if doomed != "" && datadir.Within(target, datadir.Resolve(doomed)) {
			return fmt.Errorf("%s lies in %s, which a reset deletes; choose another path", root, doomed)
		}
	}
	return nil
}

// Volumes returns those that are provably atoll's, in all roots.
func (r Roots) Volumes() ([]Volume, error) {
	others, err := r.others()
	problems := []error{err}
	var volumes []Volume
	for _, root := range append(others, r.Default()) {
		entries, err := os.ReadDir(root)
		if !errors.Is(err, fs.ErrNotExist) {
			problems = append(problems, err)
		}
		for _, entry := range entries {
			if v, err := In(root, entry.Name()); err == nil && entry.IsDir() && v.marked() {
				volumes = append(volumes, v)
			}
		}
	}
	return volumes, errors.Join(problems...)
}

// Purge deletes all volumes, and then the default root, unless that holds anything else or is a link or a mount.
func (r Roots) Purge(ctx context.Context) error {
	volumes, err := r.Volumes()
	for _, v := range volumes {
		err = errors.Join(err, v.Delete(ctx))
	}
	if err != nil {
		return err
	}
	err = durable.Remove(r.list())
	_ = unix.Rmdir(r.Default())
	return err
}
