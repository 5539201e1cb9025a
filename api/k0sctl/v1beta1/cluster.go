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
	APIVersion string   `json:"apiVersion,omitempty"`
	Kind       string   `json:"kind,omitempty"`
	Metadata   Metadata `json:"metadata,omitzero"`
	Spec       Spec     `json:"spec"`

	// externalDatastore is set when the controllers hold no data, and so need no quorum.
	externalDatastore bool
}

// Metadata gives the names in the cluster's kubeconfig.
type Metadata struct {
	Name string `json:"name,omitempty"`
	User string `json:"user,omitempty"`
}

// Spec holds every setting of a Cluster.
type Spec struct {
	// Distribution is what the hosts run. Empty means Atoll.
	Distribution Distribution `json:"distribution,omitempty"`

	Hosts   []Host  `json:"hosts"`
	K0s     K0s     `json:"k0s,omitzero"`
	Options Options `json:"options,omitzero"`
}

// K0s says what the hosts run.
type K0s struct {
	// Version starts with "v" once decoded, or is empty. See ExactVersion.
	Version string `json:"version,omitempty"`
	// VersionChannel has no effect: atoll looks up no releases.
	VersionChannel string `json:"versionChannel,omitempty"`
	// DynamicConfig is also set by --enable-dynamic-config on any controller.
	DynamicConfig bool `json:"dynamicConfig,omitempty"`
	// Config is only the part of k0s.yaml that stands in this document.
	Config json.RawMessage `json:"config,omitempty"`
}

// Options tune how a change is rolled out.
type Options struct {
	Wait        Wait        `json:"wait"`
	Drain       Drain       `json:"drain"`
	EvictTaint  EvictTaint  `json:"evictTaint"`
	Concurrency Concurrency `json:"concurrency"`
}

// Wait says whether apply waits for nodes to be Ready.
type Wait struct {
	Enabled bool `json:"enabled"`
}

// Drain says how pods leave a node. The fields are those of kubectl drain.
type Drain struct {
	Enabled                  bool            `json:"enabled"`
	Force                    bool            `json:"force"`
	IgnoreDaemonSets         bool            `json:"ignoreDaemonSets"`
	DeleteEmptyDirData       bool            `json:"deleteEmptyDirData"`
	GracePeriod              metav1.Duration `json:"gracePeriod"`
	Timeout                  metav1.Duration `json:"timeout"`
	SkipWaitForDeleteTimeout metav1.Duration `json:"skipWaitForDeleteTimeout"`
	PodSelector              string          `json:"podSelector,omitempty"`
}

// EvictTaint is put on a node before it is drained.
type EvictTaint struct {
	Enabled bool `json:"enabled"`
	// Taint is key=value, or only a key.
	Taint  string `json:"taint,omitempty"`
	Effect string `json:"effect,omitempty"`
	// ControllerWorkers extends the taint to controllers that run pods.
	ControllerWorkers bool `json:"controllerWorkers"`
}

// Concurrency bounds how much happens at once.
type Concurrency struct {
	// Limit counts hosts and Uploads counts files. 0 means no bound.
	Limit   int `json:"limit"`
	Uploads int `json:"uploads"`
	// WorkerDisruptionPercent is the share of workers that may be down at once.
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
