package v1alpha1

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/api/kinds"
)

// Cluster is what runs on the machines that name it.
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   ClusterSpec   `json:"spec" required:"true"`
	Status ClusterStatus `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (c *Cluster) DeepCopyObject() runtime.Object { return kinds.Copy(c) }

// ClusterSpec is all that the machines share.
type ClusterSpec struct {
	Distribution string          `json:"distribution" required:"true" immutable:"true" pattern:"^(atoll|k3s)$"`
	Version      string          `json:"version,omitempty" doc:"One of the manager's kits. Without it, the cluster keeps the newest that there was when it was made."`
	VirtualIP    string          `json:"virtualIP,omitempty" doc:"The API's address with its prefix length, which the controllers hold in turn."`
	Config       json.RawMessage `json:"config,omitempty" doc:"The spec of a k0s.yaml."`
	Repair       Repair          `json:"repair,omitzero"`
	Backup       Backup          `json:"backup,omitzero"`
	Layout       string          `json:"layout,omitempty" doc:"The manager's digest of the pools and machines, so that their change is a new generation of the cluster."`
}

// Repair bounds what is done about faults.
type Repair struct {
	PerHour        int              `json:"perHour,omitempty" doc:"6 by default."`
	UnhealthyAfter *metav1.Duration `json:"unhealthyAfter,omitempty" doc:"How long a running machine may be dead before it is replaced; 10m by default."`
}

// Limit is PerHour, or its default.
func (r Repair) Limit() int { return positiveOr(r.PerHour, 6) }

// Patience is UnhealthyAfter, or its default.
func (r Repair) Patience() time.Duration { return durationOr(r.UnhealthyAfter, 10*time.Minute) }

// Backup says how the manager keeps the cluster's backups.
type Backup struct {
	Disabled bool             `json:"disabled,omitempty"`
	Every    *metav1.Duration `json:"every,omitempty" doc:"6h by default."`
	Keep     int              `json:"keep,omitempty" doc:"12 by default."`
}

// Interval is Every, or its default.
func (b Backup) Interval() time.Duration { return durationOr(b.Every, 6*time.Hour) }

// Kept is Keep, or its default.
func (b Backup) Kept() int { return positiveOr(b.Keep, 12) }

func positiveOr[T int | time.Duration](value, fallback T) T {
	if value > 0 {
		return value
	}
	return fallback
}

func durationOr(d *metav1.Duration, fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return positiveOr(d.Duration, fallback)
}

// ClusterStatus is the control plane's.
type ClusterStatus struct {
	Ready              bool   `json:"ready"`
	Message            string `json:"message,omitempty" doc:"What the cluster waits for."`
	Stuck              bool   `json:"stuck,omitempty" doc:"It waits for a person."`
	Destroyed          bool   `json:"destroyed,omitempty" doc:"No machine is left, and none will be made."`
	ObservedGeneration int64  `json:"observedGeneration,omitempty"`

	ID       string `json:"id,omitempty" doc:"Set once the cluster exists. From then on none is founded in its place."`
	Version  string `json:"version,omitempty"`
	Serves   bool   `json:"serves,omitempty" doc:"Its API answers, and its kubeconfig is published."`
	Restored string `json:"restored,omitempty" doc:"The backup that it was last restored from."`
	Machines string `json:"machines,omitempty" doc:"How many are ready."`

	Applied string        `json:"applied,omitempty" doc:"Stands for the declaration that the hosts last had. Any change under it is a repair."`
	Failure *Failure      `json:"failure,omitempty"`
	Repairs []metav1.Time `json:"repairs,omitempty" doc:"Those of the last hour."`
	Backup  string        `json:"backup,omitempty" doc:"The newest, on the manager."`
	Notices []string      `json:"notices,omitempty"`
}

// Failure is that of the last run on the hosts, which is tried again less and less often.
type Failure struct {
	Declaration string      `json:"declaration"`
	Count       int         `json:"count"`
	At          metav1.Time `json:"at"`
	Message     string      `json:"message"`
}
