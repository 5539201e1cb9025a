// Package label gives a node's files the SELinux types that the policy for containers expects.
package label

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/selinux/go-selinux"

	"atoll.dev/atoll/internal/host/layout"
)

// Node labels the runtime's programs in a directory, and the directories whose files inherit their type. Without SELinux it does nothing.
func Node(paths layout.Paths, programs string) error {
	if !selinux.GetEnabled() {
		return nil
	}
	if err := node(paths, programs); err != nil {
		return fmt.Errorf("SELinux is on, and files cannot be labelled for containers; install container-selinux: %w", err)
	}
	return nil
}

func node(paths layout.Paths, programs string) error {
	entries, err := os.ReadDir(programs)
	for _, entry := range entries {
		// A link leads to the host's own, which has the label of its package.
		if entry.Type().IsRegular() {
			err = errors.Join(err, set(filepath.Join(programs, entry.Name()), "container_runtime_exec_t"))
		}
	}
	for dir, kind := range map[string]string{
		paths.ContainerdRoot(): "container_var_lib_t",
		filepath.Join(paths.ContainerdRoot(), "io.containerd.snapshotter.v1.overlayfs"): "container_ro_file_t",
	} {
		err = errors.Join(err, os.MkdirAll(dir, 0o711), set(dir, kind))
	}
	return err
}

func set(path, kind string) error { return selinux.SetFileLabel(path, "system_u:object_r:"+kind+":s0") }
