// Package order is what the leader and the hosts tell each other about an update. They are of different versions
// for as long as one lasts, so a field keeps its meaning.
//
// An order is a feed, which only controllers can write. A report is an annotation on the host's own Node or ControlNode.
package order

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/nodefeed"
)

// Host takes orders. A controller and a worker may have the same name.
type Host struct {
	Name       string
	Controller bool
}

// Topic is that of the host's feed.
func (h Host) Topic() nodefeed.Topic {
	if h.Controller {
		return nodefeed.ControllerUpdate
	}
	return nodefeed.Update
}

// Order is all that a plan still has for one host. The host fetches and verifies every task's file at once.
type Order struct {
	Plan  types.UID `json:"plan"`
	Tasks []Task    `json:"tasks"`
	// Go lets the host carry the first task out.
	Go bool `json:"go,omitempty"`
	// Hold asks for a pause of the kubelet, one for each new value.
	Hold string `json:"hold,omitempty"`
}

// Task is one command's file.
type Task struct {
	Command          int `json:"command"`
	v1beta2.Download `json:",inline"`
	// Version is that of an executable. Without it the file is an image archive.
	Version      string `json:"version,omitempty"`
	Force        bool   `json:"force,omitempty"`
	TrialSeconds int    `json:"trialSeconds,omitempty"`
}

// ID names a task among those of all plans.
func (o Order) ID(t Task) string { return fmt.Sprintf("%s.%d", o.Plan, t.Command) }

// Phase is how far a host has got with a task.
type Phase string

// The phases. The first two are about all of an order's tasks.
const (
	Fetching Phase = "Fetching"
	Fetched  Phase = "Fetched"
	Working  Phase = "Working"
	Done     Phase = "Done"
	Failed   Phase = "Failed"
)

// ReportAnnotation holds a Report.
const ReportAnnotation = "atoll.dev/update"

// The kinds of host that --exclude-from-plans takes.
const (
	Controllers = "controller"
	Workers     = "worker"
)

// Report is what a host says of itself. Nothing in it ever directs another.
type Report struct {
	// Version is the one that the host keeps unless Trying, which is on trial, passes that.
	Version string `json:"version"`
	Trying  string `json:"trying,omitempty"`
	// Platform is such as linux-amd64.
	Platform string `json:"platform"`
	// Excludes are the kinds of host that a controller keeps out of plans.
	Excludes []string `json:"excludes,omitempty"`

	Progress `json:",inline"`
}

// Progress answers an order.
type Progress struct {
	Plan    types.UID `json:"plan,omitempty"`
	Command int       `json:"command,omitempty"`
	Phase   Phase     `json:"phase,omitempty"`
	Message string    `json:"message,omitempty"`
	// Held repeats the order's Hold once the kubelet is paused.
	Held string `json:"held,omitempty"`
}

// ReportIn is empty for a host that takes no orders.
func ReportIn(annotations map[string]string) (r Report) {
	if json.Unmarshal([]byte(annotations[ReportAnnotation]), &r) != nil {
		return Report{}
	}
	r.Message = fmt.Sprintf("%.1000s", r.Message)
	return r
}

// Encode returns the annotation's value.
func (r Report) Encode() string {
	data, _ := json.Marshal(r) // These types cannot fail.
	return string(data)
}
