// Package wipe deletes directory trees that hold other programs' links and mounts.
package wipe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Contents deletes what is in dir, but for the entries named in keep. It follows no link and
// enters no mount, not even a bind mount of the same file system or one on dir itself.
func Contents(dir string, keep ...string) error {
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	mount, err := mountID(parent)
	if err != nil {
		return err
	}
	return empty(parent, filepath.Base(dir), mount, keep)
}

// empty works from descriptors, so a directory swapped for a link meanwhile cannot redirect it.
func empty(parent *os.File, name, mount string, keep []string) error {
	path := filepath.Join(parent.Name(), name)
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()

	if id, err := mountID(dir); err != nil {
		return err
	} else if id != mount {
		return mountedError(path)
	}
	entries, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if slices.Contains(keep, entry) {
			continue
		}
		if err := remove(dir, entry, mount); err != nil {
			return err
		}
	}
	return nil
}

func remove(dir *os.File, name, mount string) error {
	err := unix.Unlinkat(int(dir.Fd()), name, 0)
	if errors.Is(err, unix.EISDIR) {
		if err := empty(dir, name, mount, nil); err != nil {
			return err
		}
		err = unix.Unlinkat(int(dir.Fd()), name, unix.AT_REMOVEDIR)
	}
	switch path := filepath.Join(dir.Name(), name); {
	case err == nil, errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EBUSY):
		return mountedError(path)
	default:
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
}

func mountedError(path string) error {
	return fmt.Errorf("something is mounted on %s; unmount it and try again", path)
}

// mountID reads /proc, because statx gives the mount only from Linux 5.8 on.
func mountID(f *os.File) (string, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/thread-self/fdinfo/%d", f.Fd()))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(info)) {
		if id, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return strings.TrimSpace(id), nil
		}
	}
	return "", fmt.Errorf("the kernel does not tell which mount holds %s", f.Name())
}
