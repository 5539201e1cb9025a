package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrInUse means that another process has the node's directories.
var ErrInUse = errors.New("a node is already running on this host")

// add locks the directory itself, since a lock file could be deleted and made anew.
func (l *Lock) add(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	l.dirs = append(l.dirs, dir)
	opened, err := dir.Stat()
	if err != nil {
		return err
	}
	err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("%w: %s holds %s; stop it first, with `atoll stop` if it is a service", ErrInUse, holder(opened), path)
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	if current, err := os.Stat(path); err != nil || !os.SameFile(opened, current) {
		return fmt.Errorf("%s was removed just now, perhaps by a reset; try again", path)
	}
	return nil
}

// unlock does not rely on Close alone: a child between fork and exec still shares the lock.
func unlock(dir *os.File) {
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN)
	_ = dir.Close()
}

// holder names the process that has locked dir.
func holder(dir fs.FileInfo) string {
	const unknown = "another process"
	stat, ok := dir.Sys().(*syscall.Stat_t)
	locks, err := os.ReadFile("/proc/locks")
	if !ok || err != nil {
		return unknown
	}
	inode := ":" + strconv.FormatUint(stat.Ino, 10)
	for line := range strings.Lines(string(locks)) {
		// 1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF
		// On btrfs the device differs from stat's, so the process's open files decide.
		f := strings.Fields(line)
		if len(f) > 5 && f[1] == "FLOCK" && strings.HasSuffix(f[5], inode) && hasOpen(f[4], dir) {
			return "process " + f[4]
		}
	}
	return unknown
}

func hasOpen(pid string, file fs.FileInfo) bool {
	dir := filepath.Join("/proc", pid, "fd")
	fds, err := os.ReadDir(dir)
	if err != nil {
		return false
	}
	for _, fd := range fds {
		if info, err := os.Stat(filepath.Join(dir, fd.Name())); err == nil && os.SameFile(info, file) {
			return true
		}
	}
	return false
}
