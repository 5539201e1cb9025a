package reset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// kubepodsCgroups finds the kubelet's top cgroup in every hierarchy, for both versions and both drivers.
func kubepodsCgroups() []string {
	hierarchies := []string{cgroupRoot}
	if !exists(cgroupRoot + "/cgroup.controllers") {
		entries, _ := os.ReadDir(cgroupRoot) // a host without cgroups has no pods
		for _, entry := range entries {
			if entry.IsDir() {
				hierarchies = append(hierarchies, filepath.Join(cgroupRoot, entry.Name()))
			}
		}
	}
	var found []string
	for _, hierarchy := range hierarchies {
		found = append(found, hierarchy+"/kubepods", hierarchy+"/kubepods.slice")
	}
	return slices.DeleteFunc(found, func(dir string) bool { return !exists(dir) })
}

// cgroupTrees lists the given cgroups and all below them, parents first.
func cgroupTrees(roots []string) ([]string, error) {
	var dirs []string
	for _, root := range roots {
		err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				dirs = append(dirs, path)
			}
			return ignoreMissing(err)
		})
		if err != nil {
			return nil, err
		}
	}
	return dirs, nil
}

// cgroupOwner returns the container that a cgroup is named after, under either driver.
func cgroupOwner(dir string) string {
	return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(dir), "cri-containerd-"), ".scope")
}

// cgroupPod returns the UID of the pod that a cgroup is named after, or "".
func cgroupPod(dir string) string {
	name := "-" + strings.TrimSuffix(filepath.Base(dir), ".slice")
	_, uid, _ := strings.Cut(name, "-pod")
	return strings.ReplaceAll(uid, "_", "-")
}

func (n *node) containerCgroups() []string {
	var dirs []string
	for _, c := range n.containers {
		dirs = append(dirs, c.cgroups...)
	}
	// refuseSurvivors meets any error here again, and reports it.
	all, _ := cgroupTrees(kubepodsCgroups())
	for _, dir := range all {
		// Without a namespace it may be a sandbox that another runtime attached to our network.
		if c := n.containers[cgroupOwner(dir)]; c != nil && c.namespace != "" && cgroupPod(filepath.Dir(dir)) != "" {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func members(dir string) ([]int, error) {
	raw, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	// The cgroup was removed just now, or is one of threads, whose processes its parent lists.
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	}
	var pids []int
	for field := range strings.FieldsSeq(string(raw)) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, err
		}
		pids = append(pids, pid)
	}
	return pids, ignoreMissing(err)
}

func isMember(dir string, pid int) bool {
	pids, err := members(dir)
	return err == nil && slices.Contains(pids, pid)
}

// thaw lets a paused container die. Only cgroup v1's freezer has the file, or the need.
func thaw(dir string) {
	if file, err := os.OpenFile(filepath.Join(dir, "freezer.state"), os.O_WRONLY, 0); err == nil {
		_, _ = file.WriteString("THAWED")
		_ = file.Close()
	}
}

// firstOccupied returns a cgroup at or below roots that holds a process, or "".
func firstOccupied(roots []string) (string, error) {
	dirs, err := cgroupTrees(roots)
	for _, dir := range dirs {
		if pids, err := members(dir); err != nil || len(pids) > 0 {
			return dir, err
		}
	}
	return "", err
}

func kubepodsInUse() (bool, error) {
	dir, err := firstOccupied(kubepodsCgroups())
	return dir != "", err
}

// refuseSurvivors keeps the volumes and the network under pods of ours that another runtime still runs.
func (n *node) refuseSurvivors() error {
	all, err := cgroupTrees(kubepodsCgroups())
	if err != nil {
		return err
	}
	dir, err := firstOccupied(slices.DeleteFunc(all, func(dir string) bool {
		return !n.podUIDs[cgroupPod(dir)] && n.containers[cgroupOwner(dir)] == nil
	}))
	if dir != "" && err == nil {
		return fmt.Errorf("a pod of this node still has processes in %s; if another runtime runs it, name that with --cri-socket, or else reboot first", dir)
	}
	return err
}

func (n *node) removeContainerCgroups(ctx context.Context) error {
	return removeCgroups(ctx, n.containerCgroups())
}

// removeCgroups waits for them, as a cgroup stays busy for a moment after its last process has died.
func removeCgroups(ctx context.Context, roots []string) error {
	dirs, err := cgroupTrees(roots)
	if err != nil {
		return err
	}
	for _, dir := range slices.Backward(dirs) {
		if err := retry(ctx, func() error { return ignoreMissing(os.Remove(dir)) }); err != nil {
			return err
		}
	}
	return nil
}
