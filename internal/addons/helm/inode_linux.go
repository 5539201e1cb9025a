package helm

import (
	"fmt"
	"io/fs"
	"syscall"
)

// A copy may keep the time of modification, but not that of the inode.
func inodeOf(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Ino, stat.Ctim)
}
