// Package v1beta1 holds Cluster, the content of k0sctl.yaml: its types,
// defaults and the rules that need no host. It does no I/O.
package v1beta1

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The headers of a Cluster document.
const (
	Group       = "k0sctl.k0sproject.io"
	APIVersion  = Group + "/v1beta1"
	ClusterKind = "Cluster"
)

// Cluster declares the hosts of one cluster and what they run.
type Cluster struct {
	// APIVersion is the version of the format.
	APIVersion string `json:"apiVersion,omitempty" enum:"k0sctl.k0sproject.io/v1beta1"`
	// Kind is the kind of the document.
	Kind     string   `json:"kind,omitempty" enum:"Cluster,ClusterConfig"`
	Metadata Metadata `json:"metadata,omitzero"`
	Spec     Spec     `json:"spec"`

	// externalDatastore is set when the controllers hold no data, and so need no quorum.
	externalDatastore bool
}

// Metadata gives the names in the cluster's kubeconfig.
type Metadata struct {
	// Name is the cluster's name.
	Name string `json:"name,omitempty"`
	// User is the administrator's name.
	User string `json:"user,omitempty"`
}

// Spec holds every setting of a Cluster.
type Spec struct {
	// Distribution is what the hosts run.
	//
	// Empty means Atoll.
	Distribution Distribution `json:"distribution,omitempty"`

	// Hosts are the machines. At least one is a controller.
	Hosts   []Host  `json:"hosts"`
	K0s     K0s     `json:"k0s,omitzero"`
	Options Options `json:"options,omitzero"`
}

// K0s says what the hosts run.
type K0s struct {
	// Version names an exact release, such as `v1.37.2+atoll.0`. Any other, such as `v1.37.1+k0s.0`, is a Kubernetes
	// version: this atoll's minor gets a notice, and another is an error.
	//
	// It starts with "v" once decoded, or is empty. See ExactVersion.
	Version string `json:"version,omitempty"`
	// VersionChannel has no effect: atoll looks up no releases.
	VersionChannel string `json:"versionChannel,omitempty" enum:"stable,latest"`
	// DynamicConfig keeps the cluster-wide settings in the API. `--enable-dynamic-config` on any controller sets it too.
	DynamicConfig bool `json:"dynamicConfig,omitempty"`
	// Config is the controllers' k0s.yaml.
	//
	// It holds only the part that stands in this document.
	Config json.RawMessage `json:"config,omitempty"`
}

// Options are settings for how a change is rolled out.
type Options struct {
	Wait        Wait        `json:"wait"`
	Drain       Drain       `json:"drain"`
	EvictTaint  EvictTaint  `json:"evictTaint"`
	Concurrency Concurrency `json:"concurrency"`
}

// Wait says whether apply waits for nodes to be Ready.
type Wait struct {
	// Enabled waits until nodes are Ready.
	Enabled bool `json:"enabled"`
}

// Drain says how pods leave a node. The fields are those of kubectl drain.
type Drain struct {
	// Enabled drains a node before it is disrupted.
	Enabled bool `json:"enabled"`
	// Force also removes pods that no controller manages.
	Force bool `json:"force"`
	// IgnoreDaemonSets goes on although the node has pods of DaemonSets.
	IgnoreDaemonSets bool `json:"ignoreDaemonSets"`
	// DeleteEmptyDirData also removes pods with emptyDir volumes, whose data is lost.
	DeleteEmptyDirData bool `json:"deleteEmptyDirData"`
	// GracePeriod is the time that each pod gets to stop.
	GracePeriod metav1.Duration `json:"gracePeriod"`
	// Timeout is the longest that a drain may take.
	Timeout metav1.Duration `json:"timeout"`
	// SkipWaitForDeleteTimeout skips the wait for pods whose deletion began longer ago than this. 0s skips none.
	SkipWaitForDeleteTimeout metav1.Duration `json:"skipWaitForDeleteTimeout"`
	// PodSelector is a label selector that limits the drain to some pods.
	PodSelector string `json:"podSelector,omitempty"`
}

// EvictTaint is put on a node before it is drained.
type EvictTaint struct {
	// Enabled puts the taint on.
	Enabled bool `json:"enabled"`
	// Taint is `key=value`, or only a key.
	Taint string `json:"taint,omitempty"`
	// Effect is the taint's effect.
	Effect string `json:"effect,omitempty" enum:"NoExecute,NoSchedule,PreferNoSchedule"`
	// ControllerWorkers extends the taint to controllers that run pods.
	ControllerWorkers bool `json:"controllerWorkers"`
}

// Concurrency bounds how much happens at once.
type Concurrency struct {
	// Limit is how many hosts are worked on at once. 0 means no bound.
	Limit int `json:"limit"`
	// Uploads is how many files are uploaded at once. 0 means no bound.
	Uploads int `json:"uploads"`
	// WorkerDisruptionPercent is the share of workers, from 0 to 100, that may be down at once. One always may.
	WorkerDisruptionPercent int `json:"workerDisruptionPercent"`
}

// WorkersAtOnce returns how many of that many workers may be down together: at least one.
func (c Concurrency) WorkersAtOnce(workers int) int {
	return max(1, workers*c.WorkerDisruptionPercent/100)
}

// Default returns a Cluster without hosts.
func Default() *Cluster {
	return &Cluster{
		APIVersion: APIVersion,
		Kind:       ClusterKind,
		Metadata:   Metadata{Name: "k0s-cluster", User: "admin"},
		Spec: Spec{Options: Options{
			Wait: Wait{Enabled: true},
			Drain: Drain{
				Enabled: true, Force: true, IgnoreDaemonSets: true, DeleteEmptyDirData: true,
				GracePeriod: metav1.Duration{Duration: 2 * time.Minute},
				Timeout:     metav1.Duration{Duration: 5 * time.Minute},
			},
			EvictTaint:  EvictTaint{Taint: Group + "/evict=true", Effect: "NoExecute"},
			Concurrency: Concurrency{Limit: 30, Uploads: 5, WorkerDisruptionPercent: 10},
		}},
	}
}

// Controllers returns the controllers that are not marked reset.
func (c *Cluster) Controllers() []Host {
	var controllers []Host
	for _, host := range c.Spec.Hosts {
		if host.IsController() && !host.Reset {
			controllers = append(controllers, host)
		}
	}
	return controllers
}

// LayoutWarning is empty unless the controllers are more fragile than fewer would be.
func (c *Cluster) LayoutWarning() string {
	if len(c.Controllers()) == 2 && c.Tolerates() == 0 {
		return "two controllers tolerate no failure, as etcd stops when either does; declare one or three"
	}
	return ""
}

// Tolerates returns how many controllers can fail while the API keeps working.
func (c *Cluster) Tolerates() int {
	spare := max(0, len(c.Controllers())-1)
	if c.externalDatastore {
		return spare
	}
	return spare / 2
}
