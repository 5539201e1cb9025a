package label

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/selinux/go-selinux"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

// A kernel without SELinux stores the attribute all the same.
func TestFilesGetTheirTypes(t *testing.T) {
	if os.Geteuid() != 0 {
		hosttest.Unavailable(t, "this test needs root")
	}
	programs, borrowed := t.TempDir(), filepath.Join(t.TempDir(), "shim")
	paths, err := layout.New(t.TempDir(), "", "")
	hosttest.Must(t, err)
	hosttest.Must(t, os.WriteFile(borrowed, nil, 0o755))
	hosttest.Must(t, set(borrowed, "bin_t"))
	hosttest.Must(t, os.Symlink(borrowed, filepath.Join(programs, "shim")))
	hosttest.Must(t, os.WriteFile(filepath.Join(programs, "runc"), nil, 0o755))
	hosttest.Must(t, node(paths, programs))
	for path, kind := range map[string]string{
		filepath.Join(programs, "runc"): "container_runtime_exec_t",
		borrowed:                        "bin_t",
		paths.ContainerdRoot():          "container_var_lib_t",
		filepath.Join(paths.ContainerdRoot(), "io.containerd.snapshotter.v1.overlayfs"): "container_ro_file_t",
	} {
		if got, err := selinux.FileLabel(path); got != "system_u:object_r:"+kind+":s0" {
			t.Errorf("%s has %q (%v), want the type %s", path, got, err, kind)
		}
	}
}
