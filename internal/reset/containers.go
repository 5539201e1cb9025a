package reset

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/netnames"
)

const (
	// tasksDir holds NAMESPACE/ID for each running container, in both containerd's state and its root.
	tasksDir = "io.containerd.runtime.v2.task"
	// shimSocketDir is shared by every containerd on the host.
	shimSocketDir = "/run/containerd/s"
)

// container is one of our containers or pod sandboxes, with whatever its records still tell.
type container struct {
	// namespace is containerd's. It is empty for a sandbox that only the pod network remembers.
	namespace string
	init      processID
	cgroups   []string
	netNS     []string
}

func (n *node) container(id string) *container {
	if n.containers[id] == nil {
		n.containers[id] = new(container)
	}
	return n.containers[id]
}

// findContainers takes the union of several records, as any may have been lost.
func (n *node) findContainers() error {
	var errs []error
	if n.ownsData {
		errs = append(errs, n.eachTask(filepath.Join(n.resolved.ContainerdRoot(), tasksDir), func(string, *container) {}))
	}
	if n.ownsRun {
		errs = append(errs,
			n.eachTask(filepath.Join(n.resolved.ContainerdState(), tasksDir), n.readBundle),
			n.eachTask(n.resolved.RuncRoot(), readRuncState))
	}
	return errors.Join(append(errs, n.readNetworkResults())...)
}

func (n *node) eachTask(root string, read func(dir string, c *container)) error {
	namespaces, err := list(root)
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		ids, err := list(filepath.Join(root, namespace))
		if err != nil && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
		for _, id := range ids {
			c := n.container(id)
			c.namespace = namespace
			read(filepath.Join(root, namespace, id), c)
		}
	}
	return nil
}

// readRecord returns the zero value for a file that is missing or was cut short.
func readRecord[T runcState | bundleConfig | networkResult](path string) T {
	var record, none T
	if raw, err := os.ReadFile(path); err != nil || json.Unmarshal(raw, &record) != nil {
		return none
	}
	return record
}

type runcState struct {
	PID       int    `json:"init_process_pid"`
	StartTime uint64 `json:"init_process_start"`
	// CgroupPaths has a directory for each controller.
	CgroupPaths map[string]string `json:"cgroup_paths"`
}

func readRuncState(dir string, c *container) {
	state := readRecord[runcState](filepath.Join(dir, "state.json"))
	c.init = processID{state.PID, state.StartTime}
	for _, path := range state.CgroupPaths {
		// A container can be put in a cgroup that others share. Only one named after it is its own.
		if path = filepath.Clean(path); datadir.Within(path, cgroupRoot) && cgroupOwner(path) == filepath.Base(dir) {
			c.cgroups = append(c.cgroups, path)
		}
	}
}

type bundleConfig struct {
	Annotations struct {
		Kind   string `json:"io.kubernetes.cri.container-type"`
		PodUID string `json:"io.kubernetes.cri.sandbox-uid"`
	} `json:"annotations"`
	Linux struct {
		Namespaces []struct {
			Type string `json:"type"`
			Path string `json:"path"`
		} `json:"namespaces"`
	} `json:"linux"`
}

func (n *node) readBundle(dir string, c *container) {
	config := readRecord[bundleConfig](filepath.Join(dir, "config.json"))
	// Any other container has only joined its network namespace.
	if config.Annotations.Kind != "sandbox" {
		return
	}
	n.ranWorker = true
	if uid := config.Annotations.PodUID; uid != "" {
		n.podUIDs[uid] = true
	}
	for _, namespace := range config.Linux.Namespaces {
		if namespace.Type == "network" {
			c.netNS = append(c.netNS, namespace.Path)
		}
	}
}

type networkResult struct {
	NetNS string `json:"netns"`
}

// resultName matches NETWORK-SANDBOX-INTERFACE.
var resultName = regexp.MustCompile(`^(.+)-([0-9a-f]{64})-[^-]+$`)

func (n *node) readNetworkResults() error {
	names, err := list(layout.CNIResults)
	for _, name := range names {
		parts := resultName.FindStringSubmatch(name)
		if parts != nil && (parts[1] == netnames.Network || n.containers[parts[2]] != nil) {
			c := n.container(parts[2])
			c.netNS = append(c.netNS, readRecord[networkResult](filepath.Join(layout.CNIResults, name)).NetNS)
		}
	}
	return err
}

// removeSandboxFiles removes the network namespaces and shim sockets of our containers.
func (n *node) removeSandboxFiles() error {
	var errs []error
	for id, c := range n.containers {
		for _, path := range c.netNS {
			errs = append(errs, removeNetNS(path))
		}
		name := filepath.Join(n.Paths.ContainerdSocket(), c.namespace, id)
		for _, name := range []string{name, filepath.Join(name, "debug")} {
			errs = append(errs, ignoreMissing(os.Remove(fmt.Sprintf("%s/%x", shimSocketDir, sha256.Sum256([]byte(name))))))
		}
	}
	return errors.Join(errs...)
}

func removeNetNS(path string) error {
	dir, name := filepath.Split(path)
	if dir != "/run/netns/" && dir != "/var/run/netns/" || !strings.HasPrefix(name, "cni-") {
		return nil
	}
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !notMounted(err) {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	return ignoreMissing(os.Remove(path))
}

// removeNetworkResults removes those of our own network last, as they vouch for the others.
func (n *node) removeNetworkResults() error {
	names, err := list(layout.CNIResults)
	if err != nil {
		return err
	}
	for _, ownNetwork := range []bool{false, true} {
		for _, name := range names {
			parts := resultName.FindStringSubmatch(name)
			if parts == nil || n.containers[parts[2]] == nil || (parts[1] == netnames.Network) != ownNetwork {
				continue
			}
			if err := ignoreMissing(os.Remove(filepath.Join(layout.CNIResults, name))); err != nil {
				return err
			}
		}
	}
	return nil
}
