package datadir

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/layout"
)

// systemDirs belong to the host, whose own bin, db or pki a reset must never meet.
var systemDirs = []string{
	"/", "/bin", "/boot", "/dev", "/dev/shm", "/etc", "/etc/k0s", "/home", "/lib", "/lib64", "/media", "/mnt", "/opt",
	"/root", "/run", "/sbin", "/srv", "/tmp", "/usr", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local",
	"/usr/local/bin", "/usr/sbin", "/usr/share", "/var", "/var/cache", "/var/lib", "/var/log", "/var/run", "/var/tmp",
}

// IsSystemDir reports whether path is, or links to, a directory that the whole host shares.
func IsSystemDir(path string) bool {
	return slices.ContainsFunc([]string{filepath.Clean(path), Resolve(path)}, func(dir string) bool {
		return slices.Contains(systemDirs, dir) || Within(dir, "/proc") || Within(dir, "/sys")
	})
}

// Resolve follows the symbolic links in as much of the absolute path as exists.
func Resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	parent := filepath.Dir(path)
	if parent == path {
		return path
	}
	return filepath.Join(Resolve(parent), filepath.Base(path))
}

// Within reports whether path is dir or lies below it. Both must be clean.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func checkLocation(p layout.Paths) error {
	var problem string
	switch {
	case !filepath.IsAbs(p.Data) || !filepath.IsAbs(p.Run):
		problem = "it is not an absolute path"
	case IsSystemDir(p.Data):
		problem = "the whole host shares it"
	case Within(Resolve(p.Data), Resolve(p.Run)):
		problem = "it lies in the run directory, which a reboot clears"
	default:
		return nil
	}
	return fmt.Errorf("cannot use %q as the data directory: %s; give --data-dir a directory of its own, such as %s",
		p.Data, problem, layout.DefaultDataDir)
}
