package rollout

import (
	"cmp"
	"errors"
	"net/netip"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/rollout/machine"
)

// Facts are all that a plan is made from, beside the file.
type Facts struct {
	// Hosts are in the file's order.
	Hosts []*HostFacts
	// Cluster is nil while no controller serves the API.
	Cluster *ClusterFacts
	// Backup is the archive to restore, if there is one.
	Backup *Backup

	// Config is the file's, or else the one that the cluster or the backup has.
	Config   []byte
	Settings Settings
}

// HostFacts are one declared host, and what it was found to be.
type HostFacts struct {
	v1beta1.Host
	// Unreachable is why nothing more is known.
	Unreachable error

	Machine   machine.Facts
	Installed Installation
	Record    Record
	// Serves is set on a controller whose API is ready.
	Serves bool

	Executable Executable
	Files      []File
	// Surplus lists the files that an earlier kit delivered, and that this run's kit lacks.
	Surplus []string
	// Unreadable is why Executable or Files are not known.
	Unreadable error
	// Reach says how each controller's ports look from here.
	Reach map[netip.AddrPort]Reach
	// FrontReach is that of the address in front of them, if there is one.
	FrontReach Reach
}

// ClusterID is empty on a host that belongs to no cluster. The record speaks
// for one whose data is gone, unless somebody has reset it, service and all.
func (h *HostFacts) ClusterID() string {
	if h.Installed.Service || h.Record.Removing {
		return cmp.Or(h.Installed.ClusterID, h.Record.ClusterID)
	}
	return h.Installed.ClusterID
}

// Name is the host's name in the cluster.
func (h *HostFacts) Name() string { return cmp.Or(h.Installed.Name, h.Hostname, h.Machine.Hostname) }

// known reports whether the host could be observed, and may be planned for.
func (h *HostFacts) known() bool { return h.Unreachable == nil && h.Installed.Foreign == "" }

// gone reports whether the caller has vouched that the host is no more.
func (h *HostFacts) gone() bool { return errors.Is(h.Unreachable, errGone) }

// holdsCluster reports whether the host is a controller with the cluster's data.
func (h *HostFacts) holdsCluster() bool {
	return h.Installed.Member && h.Installed.Role != v1beta1.RoleWorker
}

// blank reports whether there is nothing to remove.
func (h *HostFacts) blank() bool {
	return !h.Installed.State && !h.Installed.Service && h.Record.Cluster == ""
}

// stagingPath is where an executable waits until it has been tried.
func (h *HostFacts) stagingPath() string {
	dir, name := path.Split(h.K0sInstallPath)
	return dir + "." + name + ".next"
}

// Executable is the file that a host should run.
type Executable struct {
	Build
	// Content is nil if the host is to keep the one it has.
	Content *remote.Content
	// Installed and Staged are the files at the install path and at the staging path.
	Installed, Staged remote.FileState
}

func (e Executable) outdated() bool {
	return e.Content != nil && (e.Installed.Digest != e.Content.Digest() || e.Installed.Mode&0o100 == 0)
}

// File is one of a host's declared files, and what is in its place now.
type File struct {
	remote.File
	Found remote.FileState
}

// Reach is the outcome of dialling a port.
type Reach int

// The outcomes.
const (
	// Untried means that the host's sshd dials for nobody.
	Untried Reach = iota
	Open
	Closed
	Silent
)

// ClusterFacts are what the API and the datastore say.
type ClusterFacts struct {
	Nodes   []kube.Node
	Members []Member
	// LocalVolumes are those that are bound.
	LocalVolumes []kube.LocalVolume
	// NodeKeys are by name, as in Installation.
	NodeKeys map[string]string
	Applied  kube.Applied
	// StaleManifests are the file's other documents that the cluster lacks, or has otherwise.
	StaleManifests []*unstructured.Unstructured
	// LiveConfigDiffers is set if the config in the API is not the file's.
	LiveConfigDiffers bool
	// RemovedInUse names the APIs that are in use, and that the controllers' next version lacks.
	RemovedInUse []string
	// Updating is as the driver says.
	Updating string
}

func (c *ClusterFacts) node(name string) (kube.Node, bool) {
	if c != nil {
		for _, node := range c.Nodes {
			if node.Name == name {
				return node, true
			}
		}
	}
	return kube.Node{}, false
}

func filter[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
