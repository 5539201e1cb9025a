// Package status is how other commands ask the running daemon about itself.
package status

import (
	"path/filepath"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/layout"
)

// The roles.
const (
	Controller = "controller"
	Worker     = "worker"
)

// Status has k0s's keys, down to those that are always empty, and then ours.
type Status struct {
	Version    string
	Pid        int
	PPid       int
	Role       string
	SysInit    string
	StubFile   string
	Output     string
	Workloads  bool
	SingleNode bool
	Args       []string

	WorkerToAPIConnectionStatus Connection
	ClusterConfig               *v1beta1.ClusterConfig
	K0sVars                     Vars

	// Address stands for this host in the cluster, and AddressReason says why.
	Address       string
	AddressReason string
	// Executable is the file that an update replaces. It is empty if the daemon cannot be started again as it was.
	Executable string `json:",omitempty"`
	// OnTrial is set while the executable that this one is to replace guards it.
	OnTrial bool `json:",omitempty"`
	// LastBackup is the path of the newest scheduled one, if there is one.
	LastBackup string `json:",omitempty"`
	// Problems is empty when all is well.
	Problems []health.Problem
	// Warnings are risks on a node that may work well, such as a backup with no copy elsewhere.
	Warnings []health.Problem
}

// Connection says whether the node reaches the API.
type Connection struct {
	Message string
	Success bool
}

// Vars are the daemon's paths.
type Vars struct {
	InvocationID               string
	AdminKubeConfigPath        string
	BinDir                     string
	CertRootDir                string
	DataDir                    string
	KubeletRootDir             string
	EtcdCertDir                string
	EtcdDataDir                string
	KineSocketPath             string
	KonnectivitySocketDir      string
	KubeletAuthConfigPath      string
	ManifestsDir               string
	RunDir                     string
	KonnectivityKubeConfigPath string
	OCIBundleDir               string
	DefaultStorageType         v1beta1.StorageType
	RuntimeConfigPath          string
	StatusSocketPath           string
	StartupConfigPath          string
	HelmHome                   string
	HelmRepositoryCache        string
	HelmRepositoryConfig       string
}

// NewVars fills in what follows from the paths.
func NewVars(p layout.Paths) Vars {
	helm := p.HelmHome()
	return Vars{
		AdminKubeConfigPath: p.AdminKubeconfig(), BinDir: p.Bin(), CertRootDir: p.PKI(), DataDir: p.Data, KubeletRootDir: p.KubeletRoot,
		EtcdCertDir: filepath.Join(p.PKI(), "etcd"), EtcdDataDir: p.Etcd(), KineSocketPath: p.KineSocket(),
		KonnectivitySocketDir: filepath.Dir(p.TunnelSocket()), KubeletAuthConfigPath: p.KubeletKubeconfig(),
		ManifestsDir: p.Manifests(), RunDir: p.Run, KonnectivityKubeConfigPath: filepath.Join(p.PKI(), "konnectivity.conf"),
		OCIBundleDir: p.Images(), DefaultStorageType: v1beta1.StorageEtcd, RuntimeConfigPath: p.RuntimeConfig(), StatusSocketPath: p.StatusSocket,
		HelmHome: helm, HelmRepositoryCache: filepath.Join(helm, "cache"), HelmRepositoryConfig: filepath.Join(helm, "repositories.yaml"),
	}
}
