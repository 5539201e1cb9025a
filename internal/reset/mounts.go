package reset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/datadir"
)

// mountTable is indexed by mount ID.
type mountTable map[int]*mountinfo.Info

// unmountBelow unmounts everything below the areas. A mount that is itself an
// area stays, unless it is the one that a kubelet puts on its own directory.
//
// It works from the outside in, each mount with all that hangs below it. A
// deeper mount's path could lead through a volume, and so through a pod's links.
func unmountBelow(ctx context.Context, areas, kubeletDirs []string) error {
	var errs []error
	tried := map[int]bool{}
	var failed []string
	for ctx.Err() == nil {
		mounts, err := mountinfo.GetMounts(nil)
		if err != nil {
			return errors.Join(append(errs, err)...)
		}
		table := mountTable{}
		for _, m := range mounts {
			table[m.ID] = m
		}
		mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool {
			ours := below(m.Mountpoint, areas) || slices.Contains(kubeletDirs, m.Mountpoint) && table.isKubeletsOwnBind(m)
			return !ours || tried[m.ID] || below(m.Mountpoint, failed) || table.covered(m)
		})
		if len(mounts) == 0 {
			break
		}
		for _, m := range outermost(mounts) {
			tried[m.ID] = true
			if err := abandonIfStuck(ctx, func() error { return table.unmount(m) }); err != nil {
				failed = append(failed, m.Mountpoint)
				errs = append(errs, fmt.Errorf("unmount %s: %w", m.Mountpoint, err))
			}
		}
	}
	return errors.Join(append(errs, ctx.Err())...)
}

func below(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path != dir && datadir.Within(path, dir) })
}

func outermost(mounts []*mountinfo.Info) []*mountinfo.Info {
	paths := make([]string, len(mounts))
	for i, m := range mounts {
		paths[i] = m.Mountpoint
	}
	return slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return below(m.Mountpoint, paths) })
}

// covered reports whether m's path leads to something else, because a later mount hides m or one of its parents.
func (t mountTable) covered(m *mountinfo.Info) bool {
	// The mounts that a lookup of m's path must enter, each with the next it must enter.
	next := map[int]*mountinfo.Info{m.ID: m}
	for child := m; t[child.Parent] != nil && next[child.Parent] == nil; child = t[child.Parent] {
		next[child.Parent] = child
	}
	for _, other := range t {
		wanted, onTheWay := next[other.Parent]
		// Nothing hides the root, where every lookup begins.
		if onTheWay && next[other.ID] == nil && other.Mountpoint != "/" && datadir.Within(wanted.Mountpoint, other.Mountpoint) &&
			(other.Parent == m.ID || other.Mountpoint != wanted.Mountpoint) {
			return true
		}
	}
	return false
}

// isKubeletsOwnBind recognises a directory bound onto itself, as the kubelet does where its mount is not shared.
func (t mountTable) isKubeletsOwnBind(m *mountinfo.Info) bool {
	parent := t[m.Parent]
	return parent != nil && peerGroup(parent) == "" && parent.Major == m.Major && parent.Minor == m.Minor &&
		m.Root == filepath.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
}

func peerGroup(m *mountinfo.Info) string {
	for tag := range strings.FieldsSeq(m.Optional) {
		if strings.HasPrefix(tag, "shared:") {
			return tag
		}
	}
	return ""
}

// coversAPeer reports whether m lies on top of a bind mount whose source would lose its own top mount with m.
func (t mountTable) coversAPeer(m *mountinfo.Info) bool {
	parent := t[m.Parent]
	if parent == nil || parent.Mountpoint != m.Mountpoint || peerGroup(parent) == "" {
		return false
	}
	for _, other := range t {
		if other.Mountpoint != m.Mountpoint && peerGroup(other) == peerGroup(parent) {
			return true
		}
	}
	return false
}

func (t mountTable) unmount(m *mountinfo.Info) error {
	if t.coversAPeer(m) {
		return removeMountPoint(m.Mountpoint)
	}
	err := unix.Unmount(m.Mountpoint, unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EBUSY) {
		if t.hasSubmounts(m) {
			// Those of a shared recursive bind would take the source's submounts with them.
			if err := unix.Mount("", m.Mountpoint, "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return fmt.Errorf("make it private: %w", err)
			}
		}
		err = unix.Unmount(m.Mountpoint, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH)
	}
	// It may have gone with a peer. If it stays after all, deletion will stop at it.
	if notMounted(err) {
		return nil
	}
	return err
}

func (t mountTable) hasSubmounts(m *mountinfo.Info) bool {
	for _, other := range t {
		if other.Parent == m.ID {
			return true
		}
	}
	return false
}

func notMounted(err error) bool { return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) }

// removeMountPoint drops a whole stack of mounts without propagation, where the
// lower ones cannot be reached to be made private. The kernel does so in every
// namespace once the mount point is removed in one, here a private copy of ours.
func removeMountPoint(path string) error {
	// Never unlocked, so that the thread ends with its goroutine.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	for {
		if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH); notMounted(err) {
			return os.Remove(path)
		} else if err != nil {
			return err
		}
	}
}

// abandonIfStuck runs call in a goroutine of its own, since a volume whose server is gone can block it for ever.
func abandonIfStuck(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return errors.New("its disk or server does not answer")
	}
}
