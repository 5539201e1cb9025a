//go:build !linux

package helm

import (
	"io/fs"
)

func inodeOf(info fs.FileInfo) string { return info.ModTime().String() }
