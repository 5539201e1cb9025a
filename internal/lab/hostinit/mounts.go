package hostinit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab/cgroup"
)

const (
	inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	// privateDir holds what the lab itself needs inside a host.
	privateDir = "/run/atoll-lab"
)

type fileSystem struct {
	kind, target string
	flags        uintptr
	options      string
}

func mountAll(all ...fileSystem) error {
	for _, f := range all {
		if err := os.MkdirAll(f.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(f.kind, f.target, f.kind, f.flags, f.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", f.kind, f.target, err)
		}
	}
	return nil
}

// remount binds source on target or, with no source, changes the mount there.
func remount(source, target string, flags uintptr) error {
	if err := unix.Mount(source, target, "", flags, ""); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

// pivot leaves the machine's files behind. It comes before all else,
// so that no link on the host's disk can lead a later step to them.
func pivot(root string) error {
	if err := remount("", "/", unix.MS_REC|unix.MS_PRIVATE); err != nil {
		return err
	}
	if err := remount(root, root, unix.MS_BIND); err != nil {
		return err
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root to %s: %w", root, err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("detach the machine's root: %w", err)
	}
	return os.Chdir("/")
}

func furnish(hierarchies []cgroup.Hierarchy) error {
	err := mountAll(
		fileSystem{"proc", "/proc", inert, ""},
		fileSystem{"sysfs", "/sys", inert, ""},
		fileSystem{"tmpfs", "/run", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"},
		fileSystem{"tmpfs", "/tmp", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		fileSystem{"tmpfs", "/dev", unix.MS_NOSUID, "mode=755"},
		fileSystem{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,gid=5"},
		fileSystem{"tmpfs", "/dev/shm", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		fileSystem{"mqueue", "/dev/mqueue", inert, ""},
		// A pod in a user namespace may mount these two only if some mount of each has nothing bound over it.
		fileSystem{"proc", privateDir + "/proc", inert, ""},
		fileSystem{"sysfs", privateDir + "/sys", inert, ""},
	)
	if err != nil {
		return err
	}
	if err := makeDevices(); err != nil {
		return err
	}
	if err := shieldKernelSettings(); err != nil {
		return err
	}
	if err := mountCgroups(hierarchies); err != nil {
		return err
	}
	// Pods need shared mounts. These have no peer on the machine, since pivot made them private first.
	return remount("", "/", unix.MS_REC|unix.MS_SHARED)
}

func mountCgroups(hierarchies []cgroup.Hierarchy) error {
	if !hierarchies[0].Sole() {
		if err := mountAll(fileSystem{"tmpfs", cgroup.Top, inert, "mode=755"}); err != nil {
			return err
		}
	}
	for _, h := range hierarchies {
		kind := "cgroup"
		if h.Controllers == "" {
			kind = "cgroup2"
		}
		if err := mountAll(fileSystem{kind, h.Mountpoint, inert, h.Controllers}); err != nil {
			return err
		}
		// Controllers that share a hierarchy, as in cpu,cpuacct, are also looked for under their own names.
		name := filepath.Base(h.Mountpoint)
		for alias := range strings.SplitSeq(name, ",") {
			if alias == name {
				continue
			}
			if err := os.Symlink(name, filepath.Join(cgroup.Top, alias)); err != nil {
				return err
			}
		}
	}
	return nil
}
