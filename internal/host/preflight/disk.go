//go:build linux

package preflight

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/disk"
)

// volume is the file system that a directory is on, or will be on once it is made.
type volume struct {
	kind             string
	free, size       uint64
	readOnly, noExec bool
}

const (
	overlayFS = "overlay"
	memoryFS  = "tmpfs"
	networkFS = "nfs"
)

var fileSystemNames = map[uint32]string{
	unix.BTRFS_SUPER_MAGIC:     "btrfs",
	unix.EXT4_SUPER_MAGIC:      "ext4",
	unix.F2FS_SUPER_MAGIC:      "f2fs",
	unix.FUSE_SUPER_MAGIC:      "fuse",
	unix.NFS_SUPER_MAGIC:       networkFS,
	unix.OVERLAYFS_SUPER_MAGIC: overlayFS,
	unix.RAMFS_MAGIC:           memoryFS,
	unix.TMPFS_MAGIC:           memoryFS,
	unix.XFS_SUPER_MAGIC:       "xfs",
	0x2fc12fc1:                 "zfs",
}

func volumeOf(dir string) (volume, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if parent := filepath.Dir(dir); errors.Is(err, unix.ENOENT) && parent != dir {
		return volumeOf(parent)
	}
	if err != nil {
		return volume{}, fmt.Errorf("%s: %w", dir, err)
	}
	kind, known := fileSystemNames[uint32(stat.Type)]
	if !known {
		kind = fmt.Sprintf("type %#x", uint32(stat.Type))
	}
	return volume{
		kind:     kind,
		free:     stat.Bavail * uint64(stat.Bsize),
		size:     stat.Blocks * uint64(stat.Bsize),
		readOnly: stat.Flags&unix.ST_RDONLY != 0,
		noExec:   stat.Flags&unix.ST_NOEXEC != 0,
	}, nil
}

// freeDisk only warns: a node must start on a full disk, since it is what frees space.
func freeDisk(o Options, dir string) Result {
	v, err := volumeOf(dir)
	r := passed("disk/free", "Disk space available for "+dir, formatSize(v.free))
	if err != nil {
		return r.failed(err)
	}
	return r.as(v.judgeRoom(o))
}

func (v volume) judgeRoom(o Options) (Category, string) {
	var advised uint64
	if o.Controller {
		advised += 512 * mib
	}
	if o.Worker {
		advised += 1536 * mib
	}
	if v.free < advised {
		return Warning, "the disk may fill up; free " + formatSize(advised) + " or more, or choose another --data-dir"
	}
	if kept := v.size / 100 * disk.EvictionPercent; o.Worker && v.free < kept {
		return Warning, fmt.Sprintf("pods are evicted while less than %d %% of the disk is free; free %s more, or lower evictionHard in a worker profile", disk.EvictionPercent, formatSize(kept-v.free))
	}
	return Pass, ""
}

const moveElsewhere = "mount a local disk there, or choose another --data-dir"

// fileSystem probes dir, and lets judge add what only some directories need.
func fileSystem(path, dir string, judge func(volume) (Category, string)) Result {
	v, err := volumeOf(dir)
	r := passed(path, "File system of "+dir, v.kind)
	if err != nil {
		return r.failed(err)
	}
	if v.readOnly {
		return r.as(Rejected, "it is read-only; "+moveElsewhere)
	}
	return r.as(judge(v))
}

func dataFileSystem(dir string) Result {
	return fileSystem("disk/data", dir, func(v volume) (Category, string) {
		if v.kind == memoryFS {
			return Warning, "a reboot loses the node's state; " + moveElsewhere
		}
		return Pass, ""
	})
}

func programFileSystem(dir string) Result { return fileSystem("disk/bin", dir, runsPrograms) }

func containerFileSystem(dir string) Result {
	return fileSystem("disk/containerd", dir, func(v volume) (Category, string) {
		if v.kind == overlayFS || v.kind == networkFS {
			return Rejected, "containers' overlay file systems cannot be kept on it; " + moveElsewhere
		}
		return runsPrograms(v)
	})
}

func runsPrograms(v volume) (Category, string) {
	if v.noExec {
		return Rejected, "it is mounted noexec, and programs must run from it; remount it with `mount -o remount,exec`, or choose another --data-dir"
	}
	return Pass, ""
}
