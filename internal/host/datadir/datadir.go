// Package datadir decides whether a data directory is atoll's, and lets one process at a time use it.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

const dirMode = 0o755

// Lock is the exclusive use of a node's data and run directories. It ends with
// the process and is not inherited by its children. Keep it reachable until
// Release: the garbage collector would otherwise close it.
type Lock struct {
	dirs []*os.File
}

// Release gives the directories up. Calling it again does nothing.
func (l *Lock) Release() {
	for _, dir := range l.dirs {
		unlock(dir)
	}
	l.dirs = nil
}

// Claim makes the data and run directories, locks them and marks them as atoll's.
// It writes nothing into a data directory that it refuses, and leaves an older format to Migrate.
func Claim(p layout.Paths) (*Lock, error) {
	if _, err := Inspect(p); err != nil {
		return nil, err
	}
	// The run directory comes first, so that a second daemon leaves no new data directory behind.
	lock := new(Lock)
	for _, dir := range []string{p.Run, p.Data} {
		if err := lock.create(dir); err != nil {
			lock.Release()
			return nil, err
		}
	}
	if err := mark(p); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

// Hold locks the directories for reset and restore, which must keep a daemon from starting
// while they work. It marks nothing and makes no data directory.
func Hold(p layout.Paths) (*Lock, error) {
	if _, err := Inspect(p); err != nil {
		return nil, err
	}
	lock := new(Lock)
	if err := lock.hold(p); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

func (l *Lock) hold(p layout.Paths) error {
	if err := l.create(p.Run); err != nil {
		return err
	}
	if err := l.add(p.Data); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return refuseLiveDaemon(p)
}

// BeginRestore marks the held data directory as atoll's, and as one that no daemon may start on.
// check runs once the directory is locked, and may refuse what is in it.
func (l *Lock) BeginRestore(p layout.Paths, check func() error) error {
	// Hold found no data directory to lock.
	if len(l.dirs) == 1 {
		if err := l.create(p.Data); err != nil {
			return err
		}
	}
	if err := check(); err != nil {
		return err
	}
	if err := errors.Join(durable.MkdirAll(p.Data, dirMode), writeFormat(p, firstFormat)); err != nil {
		return err
	}
	return durable.WriteFile(p.RestoreUnfinished(), []byte("Run `atoll restore` again.\n"), 0o644)
}

// EndRestore lets a daemon start. All that was restored must be on disk.
func (l *Lock) EndRestore(p layout.Paths) error {
	if err := os.Remove(p.RestoreUnfinished()); err != nil {
		return err
	}
	return durable.SyncDir(p.Data)
}

// RunOwnerFile marks the run directory as atoll's. k0s uses the same directory.
func RunOwnerFile(p layout.Paths) string { return filepath.Join(p.Run, "atoll-data-dir") }

// RunOwner returns the data directory of the daemon that last claimed the run
// directory, or "" if no atoll daemon has.
func RunOwner(p layout.Paths) (string, error) {
	owner, err := os.ReadFile(RunOwnerFile(p))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(owner), err
}

func (l *Lock) create(dir string) error {
	if err := durable.MkdirAll(dir, dirMode); err != nil {
		return fmt.Errorf("cannot make the directory %s: %w; run as root, or choose another --data-dir", dir, err)
	}
	return l.add(dir)
}

func mark(p layout.Paths) error {
	if err := refuseLiveDaemon(p); err != nil {
		return err
	}
	// The directory may have changed hands before the lock was ours.
	if _, err := Inspect(p); err != nil {
		return err
	}
	if HalfRestored(p) {
		return fmt.Errorf("a restore into %s did not finish; run `atoll restore` again, or `atoll reset` to give it up", p.Data)
	}
	if err := writeFormat(p, storedFormat(p)); err != nil {
		return err
	}
	return durable.WriteFile(RunOwnerFile(p), []byte(p.Data), 0o644)
}

// refuseLiveDaemon finds a running k0s, which knows nothing of our locks.
func refuseLiveDaemon(p layout.Paths) error {
	if Listening(p.StatusSocket) {
		return fmt.Errorf("%w: k0s or another daemon answers on %s; stop it first", ErrInUse, p.StatusSocket)
	}
	return nil
}

// Listening reports whether a process accepts connections on the Unix socket at path.
func Listening(path string) bool {
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}
