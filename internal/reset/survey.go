package reset

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/payload"
)

// node is what a reset has proved to be atoll's.
type node struct {
	Options
	// resolved has the links in the data, run and kubelet directories' paths followed, as the kernel reports them.
	resolved layout.Paths

	ownsData, ownsRun bool
	// foreignRun means that k0s, which shares much with atoll, has used the run directory.
	foreignRun bool
	ranWorker  bool
	// binDirs are where our shims were started from.
	binDirs      []string
	borrowedShim string
	// kubeletDirs are our kubelet's directories. outerKubelet is the one among them that
	// is not the data directory's own and may be deleted, if any.
	kubeletDirs  []string
	outerKubelet string

	podUIDs    map[string]bool
	containers map[string]*container

	// announced are the directories that the user has been told will stay.
	announced []string
}

// kubeletProof is a name that only a kubelet's directory holds.
const kubeletProof = "plugins_registry"

// kubeletEntries lists what a kubelet keeps in root, the proof last.
func kubeletEntries(root string) []string {
	entries := []string{
		"pods", "plugins", "plugin-containers", "pod-resources", "pods-api", "device-plugins", "checkpoints", "pki",
		"image_manager", "actuated_pods_state", "allocated_pods_state", "cpu_manager_state", "dra_health_state",
		"dra_manager_state", "graceful_node_shutdown_state", "memory_manager_state", kubeletProof,
	}
	for i, name := range entries {
		entries[i] = filepath.Join(root, name)
	}
	return entries
}

// ownKubeletDir is the kubelet's directory when no other is asked for.
func ownKubeletDir(p layout.Paths) string { return filepath.Join(p.Data, "kubelet") }

func survey(o Options) (*node, error) {
	n := &node{Options: o, podUIDs: map[string]bool{}, containers: map[string]*container{}}
	n.Paths.KubeletRoot = cmp.Or(o.Paths.KubeletRoot, ownKubeletDir(o.Paths))
	n.resolved = layout.Paths{
		Data: datadir.Resolve(o.Paths.Data), Run: datadir.Resolve(o.Paths.Run), KubeletRoot: datadir.Resolve(n.Paths.KubeletRoot),
	}
	n.binDirs = []string{datadir.Resolve(n.resolved.Bin())}
	n.borrowedShim = payload.BorrowedShim(n.resolved.Bin())
	var err error
	if n.ownsData, err = datadir.Inspect(n.resolved); err != nil {
		return nil, err
	}
	if err := n.surveyRunDir(); err != nil {
		return nil, err
	}
	if n.ownsData {
		if err := n.surveyKubelet(); err != nil {
			return nil, err
		}
	}
	return n, n.findContainers()
}

func (n *node) surveyRunDir() error {
	if socket := n.Paths.ContainerdSocket(); datadir.Listening(socket) {
		return fmt.Errorf("%w: containerd answers on %s; stop it first", datadir.ErrInUse, socket)
	}
	owner, err := datadir.RunOwner(n.resolved)
	if err != nil {
		return err
	}
	if owner == "" {
		entries, err := list(n.resolved.Run)
		if n.foreignRun = len(entries) > 0; n.foreignRun {
			n.Log.Warn("Leaving the run directory and its containers, because atoll did not write it", "path", n.resolved.Run)
		}
		return err
	}
	n.ownsRun = true
	last := layout.Paths{Data: datadir.Resolve(owner)}
	if last.Data == n.resolved.Data {
		return nil
	}
	if exists(last.FormatFile()) {
		return fmt.Errorf("the node on this host last ran from %[1]s, not %[2]s; reset it with --data-dir %[1]s", owner, n.Paths.Data)
	}
	n.binDirs = append(n.binDirs, last.Bin())
	return nil
}

func (n *node) surveyKubelet() error {
	own := ownKubeletDir(n.resolved)
	for _, dir := range slices.Compact([]string{datadir.Resolve(own), n.resolved.KubeletRoot}) {
		if dir != own && (datadir.IsSystemDir(dir) || !exists(filepath.Join(dir, kubeletProof))) {
			if exists(dir) {
				n.Log.Warn("Leaving a directory that is not provably a kubelet's", "path", dir)
			}
			continue
		}
		// The worker's credentials show that the kubelet elsewhere was ours, and not kubeadm's.
		if dir != own && !exists(n.resolved.KubeletKubeconfig()) {
			n.Log.Warn("Leaving a kubelet directory, because this node never ran a worker", "path", dir)
			continue
		}
		n.kubeletDirs = append(n.kubeletDirs, dir)
		if dir != own && dir == n.resolved.KubeletRoot && n.Paths.KubeletRoot != ownKubeletDir(n.Paths) {
			n.outerKubelet = dir
		}
		uids, err := list(filepath.Join(dir, "pods"))
		if err != nil {
			return err
		}
		for _, uid := range uids {
			n.podUIDs[uid] = true
		}
	}
	n.ranWorker = exists(n.resolved.KubeletKubeconfig()) || exists(filepath.Join(own, "pods"))
	return nil
}

// mountAreas are the directories below which every mount is ours.
func (n *node) mountAreas() []string {
	var areas []string
	if n.ownsData {
		areas = n.resolved.DataEntries()
	}
	if n.ownsRun {
		areas = append(areas, n.resolved.Run)
	}
	for _, dir := range n.kubeletDirs {
		if dir != ownKubeletDir(n.resolved) {
			areas = append(areas, kubeletEntries(dir)...)
		}
	}
	return areas
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// list returns the names in dir, and none if there is no such directory.
func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
