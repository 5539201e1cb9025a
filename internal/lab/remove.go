package lab

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/wipe"
	"atoll.dev/atoll/internal/lab/cgroup"
)

// removalTimeout bounds the wait for locks and killed processes. Removal takes no
// context from its caller, because it is most needed when that one was cancelled.
const removalTimeout = 2 * time.Minute

// Remove ends a lab's processes and deletes its cgroups and files, whatever
// state it is in. It reports whether there was anything to remove.
func Remove(name string) (found bool, err error) {
	l, err := handle(name)
	if err != nil {
		return false, err
	}
	return l.dir.remove()
}

// Down removes the lab. Calling it again is harmless.
func (l *Lab) Down() error {
	defer l.cutLifeline()
	_, err := l.dir.remove()
	return err
}

func (d labDir) remove() (found bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	unlock, err := d.lock(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		// Someone may have deleted the files from under a running lab.
		return d.endProcesses(ctx)
	} else if err != nil {
		return false, err
	}
	defer unlock()
	if err := d.checkOwned(); err != nil {
		return false, err
	}
	return true, d.destroy()
}

// destroy needs the lock.
func (d labDir) destroy() error {
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	if err := d.clear(ctx); err != nil {
		return err
	}
	if err := os.Remove(d.file(markerName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Remove(string(d)); err != nil {
		return err
	}
	// This fails, as it should, while the directory holds other labs or is a link or a mount.
	_ = unix.Rmdir(d.parent())
	return nil
}

// clear leaves only the marked directory. It needs the lock.
func (d labDir) clear(ctx context.Context) error {
	if _, err := d.endProcesses(ctx); err != nil {
		return err
	}
	return wipe.Contents(context.Background(), string(d), markerName)
}

func (d labDir) endProcesses(ctx context.Context) (found bool, err error) {
	group, err := d.findCgroup()
	if err != nil || len(group) == 0 {
		return false, err
	}
	return true, group.Destroy(ctx)
}

func (d labDir) findCgroup() (cgroup.Group, error) {
	name, err := d.cgroupName()
	if err != nil {
		return nil, err
	}
	return cgroup.Find(name)
}
