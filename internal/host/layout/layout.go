// Package layout names every path that a node uses. The names are k0s's wherever k0s has one.
package layout

import (
	"os"
	"path/filepath"
)

// Paths that do not move with the data directory.
const (
	DefaultDataDir    = "/var/lib/k0s"
	DefaultConfigFile = "/etc/k0s/k0s.yaml"
	ContainerdConfig  = "/etc/k0s/containerd.toml"
	ContainerdDropIns = "/etc/k0s/containerd.d"
	// ManagedMark is the first line of a ContainerdConfig that atoll may rewrite or remove.
	ManagedMark  = "# k0s_managed=true"
	CNIConfigDir = "/etc/cni/net.d"
	CNIConfig    = CNIConfigDir + "/10-atoll.conflist"
	CNIPluginDir = "/opt/cni/bin"
	// CNIResults is where the runtime records each pod's network attachment.
	CNIResults = "/var/lib/cni/results"

	rootRunDir = "/run/k0s"
)

// Paths are the directories of one node.
type Paths struct {
	Data         string
	Run          string
	KubeletRoot  string
	StatusSocket string
}

// New fills in the defaults for empty arguments and makes all paths absolute.
func New(dataDir, kubeletRoot, statusSocket string) (Paths, error) {
	var p Paths
	var err error
	if p.Data, err = absOr(dataDir, DefaultDataDir); err != nil {
		return p, err
	}
	p.Run = rootRunDir
	if os.Geteuid() != 0 {
		p.Run = filepath.Join(p.Data, "run")
	}
	if p.KubeletRoot, err = absOr(kubeletRoot, p.data("kubelet")); err != nil {
		return p, err
	}
	p.StatusSocket, err = absOr(statusSocket, p.run("status.sock"))
	return p, err
}

func absOr(path, fallback string) (string, error) {
	if path == "" {
		return fallback, nil
	}
	return filepath.Abs(path)
}

func (p Paths) data(name string) string { return filepath.Join(p.Data, name) }
func (p Paths) run(name string) string  { return filepath.Join(p.Run, name) }

// FormatFile marks the data directory as atoll's and holds its format version.
func (p Paths) FormatFile() string { return p.data("atoll-format") }

// ClusterFile records the cluster that a controller belongs to.
func (p Paths) ClusterFile() string { return p.data("cluster.json") }

// ControllersFile lists the cluster's controllers, for when the API cannot tell.
func (p Paths) ControllersFile() string { return p.data("controllers.json") }

// Backups holds the scheduled backups, or on a worker the copies of them. A reset leaves it.
func (p Paths) Backups() string { return p.data("backups") }

// AddressFile remembers the address chosen for this host.
func (p Paths) AddressFile() string { return p.data("address") }

// Bin holds the unpacked payload, one directory per version.
func (p Paths) Bin() string { return p.data("bin") }

// PKI holds keys, certificates and the control plane's kubeconfigs.
func (p Paths) PKI() string { return p.data("pki") }

// AdminKubeconfig grants full access to the cluster.
func (p Paths) AdminKubeconfig() string { return p.data("pki/admin.conf") }

// Etcd is the managed etcd member's data.
func (p Paths) Etcd() string { return p.data("etcd") }

// DB holds kine's SQLite database.
func (p Paths) DB() string { return p.data("db") }

// Images holds the image archives to import.
func (p Paths) Images() string { return p.data("images") }

// Manifests holds manifest stacks.
func (p Paths) Manifests() string { return p.data("manifests") }

// HelmHome holds Helm's repositories and cache, which come with a backup of k0s.
func (p Paths) HelmHome() string { return p.data("helmhome") }

// Scratch holds a copy of the datastore while a backup is taken.
func (p Paths) Scratch() string { return p.data("atoll-scratch") }

// RestoreUnfinished exists from before a restore's first file until after its last.
func (p Paths) RestoreUnfinished() string { return p.data("restore-unfinished") }

// ContainerdRoot holds images and container file systems.
func (p Paths) ContainerdRoot() string { return p.data("containerd") }

// KubeletKubeconfig carries the node's identity.
func (p Paths) KubeletKubeconfig() string { return p.data("kubelet.conf") }

// WorkerProfile caches the node's settings, so that it starts while no controller answers.
func (p Paths) WorkerProfile() string { return p.data("worker-profile.yaml") }

// EgressConfig sends the API server's calls into the cluster through the tunnel.
func (p Paths) EgressConfig() string { return p.data("konnectivity.conf") }

// Kits holds those from which the fleet takes executables, images and templates.
func (p Paths) Kits() string { return p.data("kits") }

// DataEntries lists what atoll creates or reads directly in the data directory, but for FormatFile.
// Anything else there belongs to someone else.
func (p Paths) DataEntries() []string {
	return []string{
		p.ClusterFile(), p.ControllersFile(), p.AddressFile(), p.Bin(), p.PKI(), p.Etcd(), p.DB(), p.Images(), p.Manifests(),
		p.ContainerdRoot(), p.data("kubelet"), p.KubeletKubeconfig(), p.WorkerProfile(), p.EgressConfig(), p.data("stacks.json"), p.data("network-policy.json"),
		// The mark comes last, so that a reset which is killed leaves it with what it guards.
		p.HelmHome(), p.Kits(), p.Scratch(), p.RestoreUnfinished(),
	}
}

// RuntimeConfig tells other commands which paths the running daemon uses.
func (p Paths) RuntimeConfig() string { return p.run("k0s.yaml") }

// RunningConfig is the config that the controller started with, secrets included.
func (p Paths) RunningConfig() string { return p.run("running-config.yaml") }

// PIDFile holds the process ID of a supervised component.
func (p Paths) PIDFile(component string) string { return p.run(component + ".pid") }

// ContainerdSocket is the managed containerd's API.
func (p Paths) ContainerdSocket() string { return p.run("containerd.sock") }

// ContainerdState holds the bundles and mounts of running containers.
func (p Paths) ContainerdState() string { return p.run("containerd") }

// RuncRoot holds runc's state, in one directory per containerd namespace.
func (p Paths) RuncRoot() string { return p.run("runc") }

// PodAddresses holds the pods' address leases, which a reboot must clear.
func (p Paths) PodAddresses() string { return p.run("cni") }

// KineSocket is where kine speaks etcd's protocol.
func (p Paths) KineSocket() string { return p.run("kine/kine.sock:2379") }

// TunnelSocket is where the API server enters the tunnel.
func (p Paths) TunnelSocket() string { return p.run("konnectivity-server/konnectivity-server.sock") }

// AuthorizationConfig tells the API server whom to ask about revoked kubeconfigs.
func (p Paths) AuthorizationConfig() string { return p.run("authorization/config.yaml") }

// KubeletConfig is the generated KubeletConfiguration.
func (p Paths) KubeletConfig() string { return p.run("kubelet/config.yaml") }

// KubeProxyConfig is the generated KubeProxyConfiguration.
func (p Paths) KubeProxyConfig() string { return p.run("node-services/kube-proxy.yaml") }

// Corefile is the generated configuration of the node's DNS server.
func (p Paths) Corefile() string { return p.run("node-services/Corefile") }

// ResolvConf lists the name servers that pods can reach.
func (p Paths) ResolvConf() string { return p.run("resolv.conf") }
