package hostinit

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const kernelLogPath = "/dev/kmsg"

// A host has none of the machine's disks or consoles.
var devices = map[string]uint64{
	"/dev/null":    unix.Mkdev(1, 3),
	"/dev/zero":    unix.Mkdev(1, 5),
	"/dev/full":    unix.Mkdev(1, 7),
	"/dev/random":  unix.Mkdev(1, 8),
	"/dev/urandom": unix.Mkdev(1, 9),
	"/dev/tty":     unix.Mkdev(5, 0),
	"/dev/net/tun": unix.Mkdev(10, 200),
}

var deviceLinks = map[string]string{
	"/dev/ptmx":   "pts/ptmx",
	"/dev/fd":     "/proc/self/fd",
	"/dev/stdin":  "/proc/self/fd/0",
	"/dev/stdout": "/proc/self/fd/1",
	"/dev/stderr": "/proc/self/fd/2",
}

func makeDevices() error {
	defer unix.Umask(unix.Umask(0))
	if err := os.Mkdir("/dev/net", 0o755); err != nil {
		return err
	}
	for path, number := range devices {
		if err := unix.Mknod(path, unix.S_IFCHR|0o666, int(number)); err != nil {
			return fmt.Errorf("make %s: %w", path, err)
		}
	}
	for path, target := range deviceLinks {
		if err := os.Symlink(target, path); err != nil {
			return err
		}
	}
	return makeKernelLog()
}

// makeKernelLog gives the kubelet a log to follow that is not the machine's: a pipe that
// process 1 never closes, so that opening it returns at once and reading it waits.
func makeKernelLog() error {
	if err := unix.Mkfifo(kernelLogPath, 0o644); err != nil {
		return fmt.Errorf("make %s: %w", kernelLogPath, err)
	}
	if _, err := unix.Open(kernelLogPath, unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open %s: %w", kernelLogPath, err)
	}
	return nil
}
