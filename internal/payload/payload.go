// Package payload holds the small programs that are compressed inside the executable, and unpacks them.
package payload

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// ErrNotBuilt is returned by an executable that was built without make.
var ErrNotBuilt = errors.New("this executable was built without its bundled programs and licence notices: build it with make")

func openAsset(from fs.FS, name string) (fs.File, error) {
	file, err := from.Open("assets/" + name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotBuilt
	}
	return file, err
}

// Dir is the absolute path of an unpacked payload.
type Dir string

// Programs returns the directory that holds runc and the shim, and nothing else.
func (d Dir) Programs() string { return filepath.Join(string(d), "programs") }

// Runc returns the path of runc.
func (d Dir) Runc() string { return filepath.Join(d.Programs(), "runc") }

// Shim returns the path of containerd's shim for runc.
func (d Dir) Shim() string { return filepath.Join(d.Programs(), "containerd-shim-runc-v2") }

// Pause returns the path of the static program that holds a pod's namespaces.
func (d Dir) Pause() string { return filepath.Join(string(d), "pause") }

// CNIPlugins returns the directory that holds bridge, host-local, loopback, portmap, bandwidth and atoll-policy.
func (d Dir) CNIPlugins() string { return filepath.Join(string(d), "cni") }

// fallback returns the directory that holds only the bundled copy of a host tool.
func (d Dir) fallback(tool string) string { return filepath.Join(string(d), "fallback", tool) }
