package payload

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// pluginDirs are where a package of atoll puts its own programs, and where distributions put the CNI plugins.
var pluginDirs = []string{"/usr/libexec/atoll", "/usr/local/libexec/atoll", "/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}

const borrowedDir = "host"

// BorrowedShim returns the shim that a build with no payload has used, if there is one.
func BorrowedShim(binRoot string) string {
	path, _ := filepath.EvalSymlinks(Dir(filepath.Join(binRoot, borrowedDir)).Shim())
	return path
}

// borrow lays the host's programs out as a payload of links.
func borrow(binRoot string, pathDirs, pluginDirs []string) (Dir, error) {
	root, err := filepath.Abs(filepath.Join(binRoot, borrowedDir))
	d := Dir(root)
	// The shim on the PATH belongs to the host's containerd, and that of another release does not understand ours.
	sources := map[string][]string{d.Runc(): pathDirs, d.Shim(): pluginDirs, d.Pause(): pluginDirs}
	for _, name := range []string{"atoll-policy", "bandwidth", "bridge", "host-local", "loopback", "portmap"} {
		sources[filepath.Join(d.CNIPlugins(), name)] = pluginDirs
	}
	for _, name := range []string{"nft", "mount", "umount"} {
		sources[filepath.Join(d.fallback(name), name)] = pathDirs
	}
	var missing []string
	for link, dirs := range sources {
		if program := find(filepath.Base(link), dirs); program == "" {
			missing = append(missing, filepath.Base(link))
		} else if now, _ := os.Readlink(link); now != program {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(link), mode), removeIfPresent(link), os.Symlink(program, link))
		}
	}
	if slices.Sort(missing); len(missing) > 0 {
		return "", fmt.Errorf("this build of atoll uses the host's programs, and finds no %s; install them on the PATH, or the plugins, the shim and pause in one of %s",
			strings.Join(missing, ", "), strings.Join(pluginDirs, ", "))
	}
	return d, err
}

func find(name string, dirs []string) string {
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}
