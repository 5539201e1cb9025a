package hostinit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var (
	// perHost are the kernel settings that belong to the host's network namespace.
	perHost = []string{"/proc/sys/net", "/sys/devices/virtual/net"}

	// machineWide are the trees in which everything else is the machine's.
	machineWide = []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/sys"}

	// pretended are machine-wide settings that a node insists on writing. Plain files take the writes.
	pretended = []string{
		"/proc/sys/fs/file-max",
		"/proc/sys/fs/inotify/max_user_instances",
		"/proc/sys/fs/inotify/max_user_watches",
		"/proc/sys/kernel/keys/root_maxbytes",
		"/proc/sys/kernel/keys/root_maxkeys",
		"/proc/sys/kernel/panic",
		"/proc/sys/kernel/panic_on_oops",
		"/proc/sys/net/netfilter/nf_conntrack_buckets",
		"/proc/sys/net/netfilter/nf_conntrack_max",
		"/proc/sys/net/nf_conntrack_max",
		"/proc/sys/vm/overcommit_memory",
		"/proc/sys/vm/panic_on_oom",
		"/sys/module/nf_conntrack/parameters/hashsize",
	}
)

// shieldKernelSettings keeps the host's processes from changing the machine. A write
// to a machine-wide setting that is not pretended fails, rather than slipping through.
func shieldKernelSettings() error {
	for _, path := range perHost {
		if err := remount(path, path, unix.MS_BIND); err != nil {
			return err
		}
	}
	for _, path := range machineWide {
		if err := makeReadOnly(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, path := range pretended {
		if err := cover(path, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// A new boot ID is how programs tell that the host was restarted.
	return cover("/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/random/uuid")
}

// makeReadOnly leaves the mounts below path as they are.
func makeReadOnly(path string) error {
	// /sys is a mount already, and stacking another on it would list everything below it twice.
	if path != "/sys" {
		if err := remount(path, path, unix.MS_BIND|unix.MS_REC); err != nil {
			return err
		}
	}
	return remount("", path, unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|inert)
}

// cover hides path behind a plain file that starts out with what source says now.
func cover(path, source string) error {
	value, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	plain := filepath.Join(privateDir, "settings", path)
	if err := os.MkdirAll(filepath.Dir(plain), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(plain, value, 0o644); err != nil {
		return err
	}
	return remount(plain, path, unix.MS_BIND)
}
