package reset

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/wipe"
)

const lostAndFound = "lost+found"

// deleteState deletes the node's directories. Until the host is clean, it
// spares the records and programs that the next try needs to finish the job.
func (n *node) deleteState(ctx context.Context, hostIsClean bool) error {
	p := n.resolved
	var data, records []string
	if n.ownsData {
		// The credentials vouch for the rest of the worker, so they come last.
		records = []string{p.ContainerdRoot(), ownKubeletDir(p), p.Bin(), p.KubeletKubeconfig()}
		data = slices.DeleteFunc(p.DataEntries(), func(entry string) bool { return slices.Contains(records, entry) })
	}
	var errs []error
	for _, entry := range data {
		errs = append(errs, n.deleteEntry(ctx, entry))
	}
	if err := errors.Join(errs...); err != nil || !hostIsClean {
		return err
	}

	if err := n.removeNetworkResults(); err != nil {
		return err
	}
	if n.outerKubelet != "" {
		if err := n.deleteInOrder(ctx, kubeletEntries(n.outerKubelet)); err != nil {
			return err
		}
		n.removeIfEmpty(n.outerKubelet, n.Paths.KubeletRoot)
	}
	if err := n.deleteInOrder(ctx, records); err != nil {
		return err
	}
	if err := n.deleteRunDir(ctx); err != nil || !n.ownsData {
		return err
	}
	if err := errors.Join(removeTempFiles(p.FormatFile()), durable.SyncDir(p.Data)); err != nil {
		return err
	}
	if err := os.Remove(p.FormatFile()); err != nil {
		return err
	}
	n.removeIfEmpty(p.Data, n.Paths.Data)
	return nil
}

func (n *node) deleteInOrder(ctx context.Context, entries []string) error {
	for _, entry := range entries {
		if err := n.deleteEntry(ctx, entry); err != nil {
			return err
		}
	}
	return nil
}

// deleteEntry deletes a direct entry of the data or kubelet directory, which alone may be a disk of its own.
func (n *node) deleteEntry(ctx context.Context, path string) error {
	if err := errors.Join(ctx.Err(), removeTempFiles(path)); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return ignoreMissing(err)
	}
	if target, err := os.Readlink(path); err == nil {
		n.Log.Warn("Removing a link but leaving what it points to", "path", path, "target", target)
		return os.Remove(path)
	}
	mounted, err := mountinfo.Mounted(path)
	switch {
	case err != nil:
		return err
	case !mounted:
		return wipe.Tree(ctx, path)
	case !info.IsDir() || n.isSuppliedMount(path):
		n.Log.Warn("Leaving a mount as it is", "path", path)
		return nil
	}
	return wipe.Disk(ctx, path, lostAndFound)
}

// isSuppliedMount reports whether the mount at path holds the user's input and no state. atoll
// only reads image archives, and a mount of them may be a library that other hosts share.
func (n *node) isSuppliedMount(path string) bool {
	if path == n.resolved.Manifests() {
		return errors.Is(unix.Access(path, unix.W_OK), unix.EROFS)
	}
	return path == n.resolved.Images()
}

func (n *node) deleteRunDir(ctx context.Context) error {
	if n.ownsRun {
		mark := datadir.RunOwnerFile(n.resolved)
		if err := wipe.Disk(ctx, n.resolved.Run, filepath.Base(mark)); err != nil {
			return err
		}
		if err := os.Remove(mark); err != nil {
			return err
		}
	}
	// Taking the lock may have made it.
	if !n.foreignRun {
		n.removeIfEmpty(n.resolved.Run, n.Paths.Run)
	}
	return nil
}

// removeIfEmpty removes dir or names what stays in it. A mount point stays, and so does the target of a link.
func (n *node) removeIfEmpty(dir, reachedAs string) {
	if _, err := os.Readlink(reachedAs); err != nil && unix.Rmdir(dir) == nil {
		return
	}
	names, _ := list(dir)
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(n.announced, filepath.Join(dir, name)) })
	if len(names) > 0 {
		n.Log.Warn("Keeping what is not atoll's to delete", "directory", dir, "entries", strings.Join(names, ", "))
	}
}

// removeTempFiles removes what an interrupted durable write of path left beside it.
func removeTempFiles(path string) error {
	dir, base := filepath.Split(path)
	entries, err := os.ReadDir(dir)
	errs := []error{ignoreMissing(err)}
	for _, entry := range entries {
		rest, ok := strings.CutPrefix(entry.Name(), "."+base+".")
		if ok && strings.HasSuffix(rest, ".tmp") && entry.Type().IsRegular() {
			errs = append(errs, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

func (n *node) removeConfigs() error {
	errs := []error{removeTempFiles(layout.CNIConfig), ignoreMissing(os.Remove(layout.CNIConfig))}
	errs = append(errs, ignoreMissing(os.Remove(filepath.Join(layout.CNIPluginDir, "atoll-policy"))))
	// k0s writes the same file with the same mark.
	if (n.ownsData || n.ownsRun) && !n.foreignRun {
		config, err := os.ReadFile(layout.ContainerdConfig)
		if strings.HasPrefix(string(config), layout.ManagedMark) {
			err = os.Remove(layout.ContainerdConfig)
		}
		errs = append(errs, ignoreMissing(err), removeTempFiles(layout.ContainerdConfig))
	}
	return errors.Join(errs...)
}
