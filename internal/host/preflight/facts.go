//go:build linux

package preflight

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/moby/sys/userns"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// CgroupV2 reports whether the host has only the unified cgroup hierarchy.
func CgroupV2() bool { return isFileSystem(cgroupRoot, unix.CGROUP2_SUPER_MAGIC) }

// KernelAtLeast reports whether the running kernel has this version or a later one.
func KernelAtLeast(major, minor int) bool { return releaseAtLeast(kernelRelease(), major, minor) }

// InUserNamespace reports whether root here is less than the machine's root.
func InUserNamespace() bool { return userns.RunningInUserNS() }

// CanLowerOOMScore reports whether this process may give processes a negative OOM score.
func CanLowerOOMScore() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	return unix.Capget(&header, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0 && !InUserNamespace()
}

// CanSizeConntrack reports whether this host may set the size of the machine's
// connection table. It is false until the nf_conntrack module is loaded.
func CanSizeConntrack() bool {
	const size = "/proc/sys/net/netfilter/nf_conntrack_max"
	// Older kernels let any network namespace write the size. Only the first has this other setting.
	if _, err := os.Stat("/proc/sys/net/core/netdev_max_backlog"); err != nil {
		return false
	}
	return isFileSystem(size, unix.PROC_SUPER_MAGIC) && unix.Access(size, unix.W_OK) == nil
}

// LoadModules asks the host's modprobe, if it has one, for kernel modules.
// Failures are ignored: a module may be built in, or load itself on first use.
func LoadModules(names ...string) {
	for _, candidate := range []string{"modprobe", "/sbin/modprobe", "/usr/sbin/modprobe"} {
		if modprobe, err := exec.LookPath(candidate); err == nil {
			for _, name := range names {
				loadModule(modprobe, name)
			}
			return
		}
	}
}

func loadModule(modprobe, name string) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = exec.CommandContext(ctx, modprobe, "-q", "--", name).Run()
}

func isFileSystem(path string, magic uint32) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && uint32(stat.Type) == magic
}

func kernelRelease() string {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return ""
	}
	return unix.ByteSliceToString(name.Release[:])
}

func releaseAtLeast(release string, major, minor int) bool {
	var hasMajor, hasMinor int
	if _, err := fmt.Sscanf(release, "%d.%d", &hasMajor, &hasMinor); err != nil {
		return false
	}
	return hasMajor > major || hasMajor == major && hasMinor >= minor
}
