// Package v1beta2 holds the resources by which a cluster updates itself. They are k0s's, with a few more fields.
package v1beta2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of all three resources.
var GroupVersion = schema.GroupVersion{Group: "autopilot.k0sproject.io", Version: "v1beta2"}

// PlanName is the name of the one plan that runs.
const PlanName = "autopilot"

// Plan is one update of some hosts.
type Plan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   PlanSpec   `json:"spec" required:"true"`
	Status PlanStatus `json:"status,omitzero"`
}

// PlanSpec is read once, when the plan starts.
type PlanSpec struct {
	ID        string    `json:"id,omitempty" doc:"Any text."`
	Timestamp string    `json:"timestamp,omitempty" doc:"Any text."`
	Commands  []Command `json:"commands" required:"true" doc:"They run in order."`
}

// Command has one of its fields.
type Command struct {
	K0sUpdate    *K0sUpdate    `json:"k0supdate,omitempty" doc:"Replaces the executable."`
	AirgapUpdate *AirgapUpdate `json:"airgapupdate,omitempty" doc:"Adds an image archive to the nodes."`
}

// Payload says where the hosts fetch a command's file.
type Payload struct {
	Version   string              `json:"version" required:"true"`
	Platforms map[string]Download `json:"platforms" required:"true" doc:"By system and architecture, such as linux-amd64."`
}

// Download is one file.
type Download struct {
	URL    string `json:"url" required:"true"`
	SHA256 string `json:"sha256,omitempty"`
}

// K0sUpdate replaces the executable.
type K0sUpdate struct {
	Payload       `json:",inline"`
	UpdateOptions `json:",inline"`
}

// UpdateOptions say where and how an executable is replaced.
type UpdateOptions struct {
	Targets     Targets `json:"targets,omitzero"`
	ForceUpdate bool    `json:"forceupdate,omitempty" doc:"Skips the checks of versions and of removed APIs."`

	SkipDrain    bool   `json:"skipDrain,omitempty" doc:"Leaves the pods running. Only within a minor version."`
	DrainTimeout string `json:"drainTimeout,omitempty" doc:"How long a drain may take; 2m by default."`
	TrialTimeout string `json:"trialTimeout,omitempty" doc:"How long the new executable has to get healthy; 5m by default."`
}

// Targets are the hosts of a K0sUpdate. A controller that runs pods counts as a controller.
type Targets struct {
	Controllers Target `json:"controllers,omitzero"`
	Workers     Target `json:"workers,omitzero"`
}

// AirgapUpdate adds an image archive.
type AirgapUpdate struct {
	Payload       `json:",inline"`
	AirgapOptions `json:",inline"`
}

// AirgapOptions say which nodes get the archive.
type AirgapOptions struct {
	Workers Target `json:"workers,omitzero"`
}

// Target is some hosts of one kind.
type Target struct {
	Discovery Discovery `json:"discovery,omitzero"`
	Limits    Limits    `json:"limits,omitzero"`
}

// Discovery names no host unless it has one of its fields.
type Discovery struct {
	Static   *Static   `json:"static,omitempty"`
	Selector *Selector `json:"selector,omitempty" doc:"An empty one selects all."`
}

// Static lists hosts by name.
type Static struct {
	Nodes []string `json:"nodes,omitempty"`
}

// Selector picks the hosts that match both fields.
type Selector struct {
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty" doc:"The only field is metadata.name."`
}

// Limits bound the disruption.
type Limits struct {
	Concurrent int `json:"concurrent,omitempty" doc:"How many workers are updated at once; 1 by default."`
}

// Payload returns that of whichever field is set.
func (c Command) Payload() Payload {
	switch {
	case c.K0sUpdate != nil:
		return c.K0sUpdate.Payload
	case c.AirgapUpdate != nil:
		return c.AirgapUpdate.Payload
	}
	return Payload{}
}

// Targets returns those of whichever field is set.
func (c Command) Targets() Targets {
	switch {
	case c.K0sUpdate != nil:
		return c.K0sUpdate.Targets
	case c.AirgapUpdate != nil:
		return Targets{Workers: c.AirgapUpdate.Workers}
	}
	return Targets{}
}
