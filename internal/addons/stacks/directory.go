package stacks

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/addons/documents"
)

// Bundles of CRDs reach a few MiB. Beyond this, a file is something else, and reading it could exhaust a small host.
const maxFileSize = 32 << 20

// stackCopy is what a stack's directory holds on this controller.
type stackCopy struct {
	objects []object
	// doubts are the files that could not be read. What they held is unknown, so nothing may be pruned.
	doubts []error
	// unread are the paths of those files.
	unread []string
	// digest covers the names and bytes of the files.
	digest string
	// changedAt is when the directory or one of the files last changed.
	changedAt time.Time
	// complete has the size of each file that ends with a line break.
	complete map[string]int
	// stamp changes whenever a file does. It is empty if they must be read again anyway.
	stamp string
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// Editors, uploads and git keep their own files under such names.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") || name == "lost+found" }

func changeTime(info fs.FileInfo) time.Time {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return time.Unix(stat.Ctim.Unix())
	}
	return info.ModTime()
}

// listing is a stack's directory before its files are read.
type listing struct {
	files []string
	// strays are manifests that do not count.
	strays    []error
	stamp     string
	changedAt time.Time
}

func list(dir string, reserved func(file string) bool) (l listing, err error) {
	info, err := os.Stat(dir)
	if err != nil {
		return l, err
	}
	l.changedAt = changeTime(info)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		// A link to nothing counts as a file, which then cannot be read.
		info, err := os.Stat(path)
		switch {
		case err == nil && info.IsDir():
			if !isHidden(name) && holdsManifests(path) {
				l.strays = append(l.strays, fmt.Errorf("%s is not applied, as stacks do not nest; move its files up, or make it a stack of its own", path))
			}
		case !isManifest(name):
		case isHidden(name), reserved(name):
			l.strays = append(l.strays, fmt.Errorf("%s is not applied, as its name is hidden or k0s's; rename it, or remove it", path))
		default:
			l.files, l.stamp = append(l.files, name), l.stamp+name+"/"
			if err == nil {
				l.stamp += fmt.Sprintln(info.Size(), changeTime(info).UnixNano())
				l.changedAt = latest(l.changedAt, changeTime(info))
			}
		}
	}
	return l, err
}

func (l listing) paths(dir string) (paths []string) {
	for _, name := range l.files {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func holdsManifests(dir string) (found bool) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
		if found = isManifest(path); found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// read parses the files. complete is that of the copy before.
func (l listing) read(dir string, complete map[string]int) *stackCopy {
	c := &stackCopy{stamp: l.stamp, changedAt: l.changedAt, complete: map[string]int{}}
	sum := sha256.New()
	for _, name := range l.files {
		path := filepath.Join(dir, name)
		data, err := readFinished(path)
		fmt.Fprintf(sum, "%s/%x\n", name, sha256.Sum256(data))
		var objects []object
		if err == nil {
			objects, err = parseFile(filepath.Base(dir), path, data)
		} else {
			c.stamp = ""
		}
		// YAML that was cut off often still parses.
		whole := bytes.HasSuffix(data, []byte("\n"))
		if err == nil && !whole && !documents.IsJSON(name) && len(data) < complete[name] {
			err = fmt.Errorf("%s:%d: the file has shrunk and ends in the middle of a line; copy it again, or end it with a line break",
				path, bytes.Count(data, []byte("\n"))+1)
		}
		if err != nil {
			c.doubts, c.unread, c.complete[name] = append(c.doubts, err), append(c.unread, path), complete[name]
			continue
		}
		if c.objects = append(c.objects, objects...); whole {
			c.complete[name] = len(data)
		}
	}
	c.digest = fmt.Sprintf("%.12x", sum.Sum(nil))
	return c
}

var errBeingWritten = errors.New("is still being written")

func readFinished(path string) ([]byte, error) {
	// Opening a pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is no plain file of at most %d MiB; split it, or remove it", path, maxFileSize>>20)
	}
	if hasWriter(file) {
		return nil, fmt.Errorf("%s %w", path, errBeingWritten)
	}
	return io.ReadAll(file)
}

// hasWriter asks for a read lease, which the kernel denies while any process has the file open for writing.
func hasWriter(file *os.File) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	}
	// A file server denies it for reasons of its own.
	var volume unix.Statfs_t
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(file.Fd()), &volume) == nil &&
		!slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, uint32(volume.Type))
}
