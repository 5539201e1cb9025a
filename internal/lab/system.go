package lab

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/host/wipe"
)

// Init is the path, in a host, of the program that is its process 1.
type Init string

// The init systems in the archive that `make debian-root` writes.
const (
	Systemd Init = "/lib/systemd/systemd"
	OpenRC  Init = "/sbin/openrc-init"
)

// System is an operating system for a host.
type System struct {
	// Archive is the machine's path of a tar file of the root file system. The files under /usr are
	// shared by the lab's hosts: replace or remove them at will, but do not change them in place.
	Archive string
	Init    Init
	// WithExecutable adds the lab's executable, which a host with a System otherwise lacks.
	WithExecutable bool
}

// installSystem needs the lock.
func (h *Host) installSystem(ctx context.Context, system System) error {
	if system.Archive == "" || system.Init == "" {
		return errors.New("a host's system needs both an archive and an init")
	}
	// An earlier attempt may have ended halfway.
	if err := wipe.Tree(ctx, string(h.dir)); err != nil {
		return err
	}
	if err := h.unpack(system.Archive); err != nil {
		return fmt.Errorf("unpack %s: %w", system.Archive, err)
	}
	var id [16]byte
	_, _ = rand.Read(id[:])
	return errors.Join(
		h.WriteFile("/etc/machine-id", fmt.Appendf(nil, "%x\n", id), 0o444),
		h.WriteFile("/etc/hostname", []byte(h.name+"\n"), 0o644),
		h.WriteFile("/etc/hosts", fmt.Appendf(nil, "127.0.0.1 localhost\n127.0.1.1 %s\n", h.name), 0o644),
	)
}

// unpacker fills a host's disk. Hard links make that quick without an overlay, on which containers cannot be stored.
type unpacker struct {
	lab *os.Root
	// disk and shared are relative to lab. shared holds the archive's files under /usr, by their place in it.
	disk, shared string
}

func (h *Host) unpack(path string) error {
	archive, err := os.Open(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	info, err := archive.Stat()
	if err != nil {
		return err
	}
	version := sha256.Sum256(fmt.Appendf(nil, "%s:%d:%d", path, info.Size(), info.ModTime().UnixNano()))
	u := unpacker{shared: fmt.Sprintf("systems/%x", version[:6])}
	if u.disk, err = filepath.Rel(h.lab.Dir(), h.dir.root()); err != nil {
		return err
	}
	if u.lab, err = os.OpenRoot(h.lab.Dir()); err != nil {
		return err
	}
	defer u.lab.Close()
	if err := errors.Join(u.lab.MkdirAll(u.disk, 0o755), u.lab.MkdirAll(u.shared, 0o700)); err != nil {
		return err
	}
	entries := tar.NewReader(archive)
	for index := 0; ; index++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := u.add(index, header, entries); err != nil {
			return err
		}
	}
}

// onDisk keeps every name below the host's root.
func (u unpacker) onDisk(name string) string { return filepath.Join(u.disk, filepath.Join("/", name)) }

// add passes over devices, since each boot makes a /dev.
func (u unpacker) add(index int, header *tar.Header, content io.Reader) error {
	path := u.onDisk(header.Name)
	switch header.Typeflag {
	case tar.TypeDir:
		return errors.Join(u.lab.MkdirAll(path, 0o755), u.setAccess(path, header))
	case tar.TypeSymlink:
		return u.lab.Symlink(header.Linkname, path)
	case tar.TypeLink:
		return u.lab.Link(u.onDisk(header.Linkname), path)
	case tar.TypeReg:
		if !strings.HasPrefix(path, u.onDisk("usr")+"/") {
			return u.write(path, header, content)
		}
		shared := fmt.Sprintf("%s/%d", u.shared, index)
		if err := u.lab.Link(shared, path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := u.write(path, header, content); err != nil {
			return err
		}
		return u.lab.Link(path, shared)
	}
	return nil
}

func (u unpacker) write(path string, header *tar.Header, content io.Reader) error {
	file, err := u.lab.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close(), u.setAccess(path, header))
}

// setAccess changes the owner first, because that clears the set-user-ID bit.
func (u unpacker) setAccess(path string, header *tar.Header) error {
	return errors.Join(u.lab.Lchown(path, header.Uid, header.Gid), u.lab.Chmod(path, header.FileInfo().Mode()))
}
