package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// DefaultName is the lab that commands act on unless told otherwise.
	DefaultName = "atoll"
	// DirEnv is the environment variable that moves all labs out of DefaultDir.
	DirEnv = "ATOLL_LAB_DIR"
	// DefaultDir holds one directory per lab.
	DefaultDir = "/var/lib/atoll-lab"

	// markerName proves that a directory is a lab's. It is written first and removed last.
	markerName = ".atoll-lab"

	pollInterval = 20 * time.Millisecond
)

var namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func checkName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot name a %s; use up to 63 lower-case letters, digits and inner hyphens", name, kind)
	}
	return nil
}

type (
	labsDir string
	labDir  string
	hostDir string
)

func baseDir() (labsDir, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("the lab needs root to make namespaces and cgroups; run the command again with sudo")
	}
	dir, err := filepath.Abs(cmp.Or(os.Getenv(DirEnv), DefaultDir))
	return labsDir(dir), err
}

func (d labsDir) lab(name string) labDir { return labDir(filepath.Join(string(d), name)) }

func (d labDir) file(name string) string  { return filepath.Join(string(d), name) }
func (d labDir) parent() string           { return filepath.Dir(string(d)) }
func (d labDir) record() string           { return d.file("lab.json") }
func (d labDir) executable() string       { return d.file("atoll") }
func (d labDir) socket() string           { return d.file("keeper.sock") }
func (d labDir) log() string              { return d.file("keeper.log") }
func (d labDir) host(name string) hostDir { return hostDir(d.file("hosts/" + name)) }

func (d hostDir) root() string   { return filepath.Join(string(d), "root") }
func (d hostDir) socket() string { return filepath.Join(string(d), "init.sock") }
func (d hostDir) log() string    { return filepath.Join(string(d), "daemon.log") }

func (d labDir) marked() bool {
	_, err := os.Lstat(d.file(markerName))
	return err == nil
}

// cgroupName is derived rather than stored, so that the lab's processes can be found whatever became
// of its files. The hash tells apart labs in different directories, and in containers that share cgroups.
func (d labDir) cgroupName() (string, error) {
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return "", fmt.Errorf("stat /: %w", err)
	}
	name := filepath.Base(string(d))
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%d:%s", root.Dev, root.Ino, resolve(d.parent())))
	return fmt.Sprintf("atoll-lab-%s-%x", name, sum[:6]), nil
}

// resolve follows the links in as much of path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

// lock keeps other goroutines and processes from changing the lab.
func (d labDir) lock(ctx context.Context) (unlock func(), err error) {
	dir, err := os.OpenFile(string(d), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, d.foreignError()
	} else if err != nil {
		return nil, err
	}
	unlock = func() {
		// Closing alone would leave the lock with a child that was forked meanwhile.
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN)
		_ = dir.Close()
	}
	err = poll(ctx, func() (bool, error) {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		unlock()
		return nil, fmt.Errorf("lock %s: %w", d, err)
	}
	// The previous holder may have removed the directory.
	locked, lockedErr := dir.Stat()
	current, currentErr := os.Lstat(string(d))
	if lockedErr != nil || currentErr != nil || !os.SameFile(locked, current) {
		unlock()
		return d.lock(ctx)
	}
	return unlock, nil
}

// claim makes the directory if need be, marks it and locks it.
func (d labDir) claim(ctx context.Context) (unlock func(), err error) {
	// The parent can vanish at any moment, with the last other lab.
	for attempt := 0; unlock == nil; attempt++ {
		// Only root may enter: images hold set-user-ID programs, and hosts hold keys.
		if err = os.MkdirAll(string(d), 0o700); err == nil {
			unlock, err = d.lock(ctx)
		}
		if err != nil && (attempt == 5 || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
	}
	if err = d.checkOwned(); err == nil {
		err = errors.Join(os.Chmod(string(d), 0o700), os.WriteFile(d.file(markerName), nil, 0o600))
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// checkOwned accepts a directory that has the marker or nothing at all.
func (d labDir) checkOwned() error {
	entries, err := os.ReadDir(string(d))
	if err == nil && len(entries) > 0 && !d.marked() {
		return d.foreignError()
	}
	return err
}

func (d labDir) foreignError() error {
	return fmt.Errorf("%s is not a lab's directory, so it is left alone; choose another name or %s", d, DirEnv)
}

func (d labDir) checkFileSystem() error {
	var info unix.Statfs_t
	if err := unix.Statfs(string(d), &info); err != nil {
		return fmt.Errorf("inspect %s: %w", d, err)
	}
	switch {
	case info.Type == unix.OVERLAYFS_SUPER_MAGIC:
		return fmt.Errorf("%s is on overlayfs, where containers cannot be stored; set %s to a directory on a disk or a volume", d.parent(), DirEnv)
	case info.Flags&unix.ST_NOEXEC != 0:
		return fmt.Errorf("%s is mounted noexec; set %s to a directory where programs may run", d.parent(), DirEnv)
	}
	return nil
}

// poll calls check until it is done or fails.
func poll(ctx context.Context, check func() (done bool, err error)) error {
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick.C:
		}
	}
}
