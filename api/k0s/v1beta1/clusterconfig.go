// Package v1beta1 holds ClusterConfig, the content of k0s.yaml: its types,
// defaults and rules. It does no I/O and knows nothing about the host, so
// settings that depend on the host stay empty for the daemon to fill in.
package v1beta1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The headers of a ClusterConfig document.
const (
	APIVersion        = "k0s.k0sproject.io/v1beta1"
	ClusterConfigKind = "ClusterConfig"
)

// ClusterConfig declares a cluster as one controller sees it.
type ClusterConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ClusterSpec `json:"spec,omitzero"`

	// NoFile says that these are the defaults because the file is missing, so nobody has asked to remove what they lack.
	NoFile bool `json:"-"`
}

// ClusterSpec holds every setting of a ClusterConfig.
type ClusterSpec struct {
	API     API     `json:"api,omitzero"`
	Storage Storage `json:"storage,omitzero"`
	// ControllerManager configures kube-controller-manager.
	ControllerManager Component `json:"controllerManager,omitzero"`
	// Scheduler configures kube-scheduler.
	Scheduler Component `json:"scheduler,omitzero"`
	Network   Network   `json:"network,omitzero"`
	// MetricsServer configures the metrics API.
	MetricsServer Patchable    `json:"metricsServer,omitzero"`
	Konnectivity  Konnectivity `json:"konnectivity,omitzero"`
	// WorkerProfiles are named sets of kubelet settings.
	WorkerProfiles []WorkerProfile `json:"workerProfiles,omitempty"`
	FeatureGates   FeatureGates    `json:"featureGates,omitempty"`
	InstallConfig  InstallConfig   `json:"installConfig,omitzero"`
	Telemetry      Telemetry       `json:"telemetry,omitzero"`
	Extensions     Extensions      `json:"extensions,omitzero"`
	Images         Images          `json:"images,omitzero"`
	Backup         Backup          `json:"backup,omitzero"`
	LocalStorage   LocalStorage    `json:"localStorage,omitzero"`
}

// Args are the user's additions to a component's command line.
type Args struct {
	// ExtraArgs maps flag names, without dashes, to values that replace atoll's.
	ExtraArgs map[string]string `json:"extraArgs,omitempty"`
	// RawArgs are appended as written, after all other arguments.
	RawArgs []string `json:"rawArgs,omitempty"`
}

// Component configures a server that has no settings but its arguments.
type Component struct {
	Args `json:",inline"`
}

// CA sets the lifetimes of a certificate authority and of what it signs.
type CA struct {
	// ExpiresAfter is the lifetime of the authority.
	ExpiresAfter metav1.Duration `json:"expiresAfter,omitzero"`
	// CertificatesExpireAfter is the lifetime of what it signs.
	CertificatesExpireAfter metav1.Duration `json:"certificatesExpireAfter,omitzero"`
}

// API configures the Kubernetes API server and the join API.
type API struct {
	// Address is this controller's IP address. Empty lets the daemon choose one of the host's.
	Address string `json:"address,omitempty"`
	// OnlyBindToAddress listens on that address alone.
	OnlyBindToAddress bool `json:"onlyBindToAddress,omitempty"`
	// ExternalAddress is a host, with an optional port, in front of all controllers. It excludes
	// `nodeLocalLoadBalancing.enabled`.
	ExternalAddress string `json:"externalAddress,omitempty"`
	// Port is the port of the Kubernetes API. Set it here, not with the flag `secure-port`.
	Port int `json:"port,omitempty"`
	// K0sAPIPort is the port on which other controllers join.
	K0sAPIPort int `json:"k0sApiPort,omitempty"`
	// SANs are further names and addresses for the serving certificate.
	SANs []string `json:"sans,omitempty"`
	CA   CA       `json:"ca,omitzero"`
	Args `json:",inline"`
}

// Konnectivity configures the tunnel from controllers to workers.
type Konnectivity struct {
	// AgentPort is the port on which workers open their tunnel.
	AgentPort int `json:"agentPort,omitempty"`
	// AdminPort has no effect: the built-in tunnel has no admin listener.
	AdminPort int `json:"adminPort,omitempty"`
	// ExternalAddress is a host, with an optional port, that agents dial.
	ExternalAddress string `json:"externalAddress,omitempty"`
}

// WorkerProfile is a named set of kubelet settings, chosen with --profile.
type WorkerProfile struct {
	// Name is what `--profile` chooses it by.
	Name string `json:"name"`
	// Values is a partial KubeletConfiguration, without `clusterDNS`, `clusterDomain`, `staticPodURL` and
	// `staticPodURLHeader`.
	//
	// Once decoded it is a JSON object, or empty, and its keys have the exact case that the kubelet expects.
	Values json.RawMessage `json:"values,omitempty"`
}

// The components that a FeatureGate may name.
const (
	ComponentAPIServer         = "kube-apiserver"
	ComponentControllerManager = "kube-controller-manager"
	ComponentScheduler         = "kube-scheduler"
	ComponentKubelet           = "kubelet"
	ComponentKubeProxy         = "kube-proxy"
)

// FeatureGates are Kubernetes feature gates for the whole cluster.
type FeatureGates []FeatureGate

// FeatureGate turns one Kubernetes feature on or off.
type FeatureGate struct {
	// Name is the gate's name in Kubernetes.
	Name string `json:"name"`
	// Enabled turns the feature on.
	Enabled bool `json:"enabled"`
	// Components limits the gate to some components. Empty means all.
	Components []string `json:"components,omitempty" enum:"kube-apiserver,kube-controller-manager,kube-scheduler,kubelet,kube-proxy"`
}

// InstallConfig configures how atoll sits on the host.
type InstallConfig struct {
	Users Users `json:"users,omitzero"`
}

// Users names the system accounts of the control-plane processes.
type Users struct {
	// Etcd runs etcd.
	Etcd string `json:"etcdUser,omitempty"`
	// Kine runs kine.
	Kine string `json:"kineUser,omitempty"`
	// Konnectivity has no effect: the tunnel is no process of its own.
	Konnectivity string `json:"konnectivityUser,omitempty"`
	// KubeAPIServer runs the API server.
	KubeAPIServer string `json:"kubeAPIserverUser,omitempty"`
	// KubeScheduler runs the scheduler.
	KubeScheduler string `json:"kubeSchedulerUser,omitempty"`
}

// Telemetry has no effect: atoll sends nothing anywhere.
type Telemetry struct {
	// Enabled asks for usage reports.
	Enabled bool `json:"enabled,omitempty"`
}

// Patchable configures a component that has no settings but patches.
type Patchable struct {
	// Patches are changes to the component's objects. One for a Deployment or DaemonSet changes nothing, as
	// the program runs on the hosts.
	Patches []Patch `json:"patches,omitempty"`
}

// Patch changes one of the Kubernetes objects generated for a component.
type Patch struct {
	// Target names the object to change.
	Target PatchTarget `json:"target"`
	// Patch is the change.
	Patch PatchBody `json:"patch"`
}

// PatchTarget names the object that a Patch changes.
type PatchTarget struct {
	// Kind is the object's kind.
	Kind string `json:"kind"`
	// Name is the object's name.
	Name string `json:"name"`
	// Namespace is the object's namespace.
	Namespace string `json:"namespace,omitempty"`
}

// PatchType says how the content of a patch is applied.
type PatchType string

// The kinds of patch.
const (
	PatchJSON           PatchType = "JSON"
	PatchMerge          PatchType = "MergePatch"
	PatchStrategicMerge PatchType = "StrategicMergePatch"
)

// PatchBody is the change that a Patch makes.
type PatchBody struct {
	// Type says how the content is applied.
	Type PatchType `json:"type"`
	// Content is JSON or YAML text.
	Content string `json:"content"`
}
