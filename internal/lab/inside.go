package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/lab/nsthread"
)

// InNetwork runs fn on a thread in the host's network namespace.
// Sockets that fn opens stay in the host; goroutines that it starts do not.
func (h *Host) InNetwork(fn func() error) error { return inNamespaces(h.dir.initPID, fn, "net") }

// InMounts runs fn on a thread that sees the host's files and mounts. The
// thread is not among the host's processes, so it has no /proc/self.
func (h *Host) InMounts(fn func() error) error { return inNamespaces(h.dir.initPID, fn, "mnt") }

// DialContext connects from the host to an IP address and port. It fits http.Transport.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("dial %s from host %s: give an IP address and a port: %w", address, h.name, err)
	}
	err = withNamespaces(h.dir.initPID, []string{"net"}, func(_ int, namespaces []*os.File) error {
		conn, err = nsthread.Dial(ctx, namespaces[0], network, to)
		return err
	})
	return conn, err
}

// Path is the machine's path for a file of the host. While the host runs it leads through the
// host's mounts, and is good until the host stops. An absolute link on the way would be followed
// on the machine, so to change or delete files prefer WriteFile and InMounts.
func (h *Host) Path(path string) string {
	root := h.dir.root()
	if pid, err := h.dir.initPID(context.Background()); err == nil {
		root = fmt.Sprintf("/proc/%d/root", pid)
	}
	return root + filepath.Join("/", path)
}

// ReadFile reads a file of the host, which may be stopped.
func (h *Host) ReadFile(path string) (data []byte, err error) {
	err = h.inRoot(func() error {
		data, err = os.ReadFile(path)
		return err
	})
	return data, err
}

// WriteFile is CopyFile for data in memory.
func (h *Host) WriteFile(path string, data []byte, perm fs.FileMode) error {
	return h.CopyFile(path, bytes.NewReader(data), perm)
}

// CopyFile writes a file of the host, which may be stopped, and makes missing directories.
// The file has a hidden name until it is complete.
func (h *Host) CopyFile(path string, content io.Reader, perm fs.FileMode) error {
	return h.inRoot(func() error {
		dir := filepath.Dir(path)
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			if err := durable.MkdirAll(dir, 0o755); err != nil {
				return err
			}
		}
		return durable.Copy(path, content, perm)
	})
}

// inRoot confines fn to the host's files.
func (h *Host) inRoot(fn func() error) error {
	err := h.InMounts(fn)
	if errors.Is(err, ErrNotRunning) {
		err = nsthread.InRoot(h.dir.root(), fn)
	}
	if err != nil {
		return fmt.Errorf("host %s: %w", h.name, err)
	}
	return nil
}
