// Package wipe deletes directory trees that hold other programs' links and mounts.
package wipe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrMounted says that deletion has stopped at a mount.
var ErrMounted = errors.New("something is mounted there; unmount it")

// directory is an open directory. Everything is deleted relative to one, so no link is ever followed.
type directory struct {
	*os.File
	// mount tells even two binds of one device apart.
	mount string
}

func openDirectory(at int, name, path string) (directory, error) {
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return directory{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	d := directory{File: os.NewFile(uintptr(fd), path)}
	// Unlike statx and openat2, this works on every kernel since 3.15 and under every seccomp filter.
	info, err := os.ReadFile("/proc/thread-self/fdinfo/" + strconv.Itoa(fd))
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	if _, scanErr := fmt.Sscan(rest, &d.mount); scanErr != nil {
		d.close()
		return directory{}, fmt.Errorf("cannot tell which mount %s is on: %w", path, errors.Join(err, scanErr))
	}
	return d, nil
}

// openParent opens the directory that holds path. Links on the way to it are followed.
func openParent(path string) (directory, error) {
	dir := filepath.Dir(path)
	return openDirectory(unix.AT_FDCWD, dir+"/.", dir)
}

func (d directory) close() { _ = d.Close() }

// enter opens a subdirectory, unless that is on another mount.
func (d directory) enter(name string) (directory, error) {
	sub, err := openDirectory(int(d.Fd()), name, filepath.Join(d.Name(), name))
	if err == nil && sub.mount != d.mount {
		sub.close()
		return directory{}, &fs.PathError{Op: "delete", Path: sub.Name(), Err: ErrMounted}
	}
	return sub, err
}

func (d directory) unlink(name string, flags int) error {
	err := unix.Unlinkat(int(d.Fd()), name, flags)
	if errors.Is(err, unix.EBUSY) {
		err = ErrMounted
	}
	if err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return &fs.PathError{Op: "delete", Path: filepath.Join(d.Name(), name), Err: err}
}

// remove deletes name and all below it, but nothing on another mount.
func (d directory) remove(ctx context.Context, name string) error {
	if err := d.unlink(name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	sub, err := d.enter(name)
	if err != nil {
		return ignoreMissing(err)
	}
	defer sub.close()
	if err := sub.empty(ctx); err != nil {
		return err
	}
	return d.unlink(name, unix.AT_REMOVEDIR)
}

// empty goes on after a failure, and returns the first.
func (d directory) empty(ctx context.Context, keep ...string) error {
	names, first := d.Readdirnames(0)
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		if slices.Contains(keep, name) {
			continue
		}
		if err := d.remove(ctx, name); first == nil {
			first = err
		}
	}
	return first
}

// Tree deletes path and all below it. It follows no link and enters no mount, not even one at path.
func Tree(ctx context.Context, path string) error {
	parent, err := openParent(path)
	if err != nil {
		return ignoreMissing(err)
	}
	defer parent.close()
	return parent.remove(ctx, filepath.Base(path))
}

// Contents deletes what path holds, but for keep. Like Tree, it refuses a mount at path.
func Contents(ctx context.Context, path string, keep ...string) error {
	parent, err := openParent(path)
	if err != nil {
		return ignoreMissing(err)
	}
	defer parent.close()
	d, err := parent.enter(filepath.Base(path))
	if err != nil {
		return ignoreMissing(err)
	}
	defer d.close()
	return d.empty(ctx, keep...)
}

// Disk deletes what path holds, but for keep, also if path is a mount point.
func Disk(ctx context.Context, path string, keep ...string) error {
	d, err := openDirectory(unix.AT_FDCWD, path, path)
	if err != nil {
		return ignoreMissing(err)
	}
	defer d.close()
	if err := d.empty(ctx, keep...); err != nil {
		return err
	}
	// A power cut must not bring the content back once its proof of ownership, on another disk, is gone.
	return d.Sync()
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
