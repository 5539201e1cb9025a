// Package disk tells how much room a file system has left.
package disk

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// Reserve is the room below which a disk counts as full: etcd takes this much at once for its log.
const Reserve = 64 << 20

// EvictionPercent is the share of its disk that a kubelet keeps free by default, by evicting pods.
const EvictionPercent = 15

// Free returns the bytes that any user may still write at path.
func Free(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	// Some file systems, such as ramfs, give no size.
	if stat.Blocks == 0 {
		return math.MaxInt64, nil
	}
	return int64(stat.Bavail) * int64(stat.Bsize), nil //nolint:unconvert // The type differs between architectures.
}

// Check names the first of the paths that is on a full disk. It passes over those that do not exist.
func Check(paths ...string) error {
	for _, path := range paths {
		if free, err := Free(path); err == nil && free < Reserve {
			return fmt.Errorf("the disk of %s is full, with %d MiB left; make room there, and the node goes on by itself", path, free>>20)
		}
	}
	return nil
}

// Same reports whether two paths that exist are on one file system.
func Same(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}

// CheckRoom fails unless size more bytes at path would leave twice the Reserve.
func CheckRoom(path string, size int64) error {
	free, err := Free(path)
	if lacking := size + 2*Reserve - free; err == nil && lacking > 0 {
		return fmt.Errorf("the disk of %s is too full; free %d MiB there", path, lacking>>20+1)
	}
	return err
}

// CheckEviction fails if size more bytes would take the disk of path below EvictionPercent.
// On a disk that is below it already, the kubelet must have been given another limit.
func CheckEviction(path string, size int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	spare := (int64(stat.Bavail) - int64(stat.Blocks)*EvictionPercent/100) * int64(stat.Bsize) //nolint:unconvert // As in Free.
	if spare > 0 && size > spare {
		return fmt.Errorf("the disk of %s would get so full that pods are evicted; free %d MiB there", path, (size-spare)>>20+1)
	}
	return nil
}
