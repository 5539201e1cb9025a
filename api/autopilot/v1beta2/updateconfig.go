package v1beta2

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// UpdateConfigFinalizer is k0s's. atoll sets none, and takes this one off an object that is being deleted.
const UpdateConfigFinalizer = "updateconfig.autopilot.k0sproject.io"

// UpdateConfig has the cluster ask a server for newer versions, and write the plans for them.
type UpdateConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   UpdateSpec   `json:"spec"`
	Status UpdateStatus `json:"status,omitzero"`
}

// UpdateSpec says whom to ask, and when.
type UpdateSpec struct {
	Channel         string   `json:"channel,omitempty" doc:"stable by default."`
	UpdateServer    string   `json:"updateServer,omitempty" doc:"There is no default: without one, no server is contacted."`
	UpgradeStrategy Strategy `json:"upgradeStrategy,omitzero"`
	PlanSpec        Template `json:"planSpec,omitzero"`
}

// The types of strategy.
const (
	Periodic = "periodic"
	Cron     = "cron"
)

// Strategy says when an update may begin.
type Strategy struct {
	Type     string `json:"type,omitempty" pattern:"^(periodic|cron)?$"`
	Cron     string `json:"cron,omitempty" doc:"@hourly by default."`
	Periodic Window `json:"periodic,omitzero"`
}

// Window is in the local time of the leading controller.
type Window struct {
	Days      []string `json:"days,omitempty" doc:"Those on which the window opens; all by default." pattern:"^(?i:(monday|tuesday|wednesday|thursday|friday|saturday|sunday)s?|mon|tue|wed|thu|fri|sat|sun)$"`
	StartTime string   `json:"startTime,omitempty" doc:"HH:MM."`
	Length    string   `json:"length,omitempty" doc:"Such as 2h."`
}

// Template is a plan without its files. With no commands, it updates all hosts.
type Template struct {
	Commands []TemplateCommand `json:"commands,omitempty"`
}

// TemplateCommand becomes a command for each of its fields, the images first. One that names no hosts takes all.
type TemplateCommand struct {
	K0sUpdate    *UpdateOptions `json:"k0supdate,omitempty"`
	AirgapUpdate *AirgapOptions `json:"airgapupdate,omitempty"`
}

// UpdateState sums the last check up.
type UpdateState string

// The outcomes.
const (
	// Invalid means that the spec must be corrected, and that nothing is checked.
	Invalid UpdateState = "Invalid"
	// Waiting means that the first check is still to come.
	Waiting     UpdateState = "Waiting"
	CheckFailed UpdateState = "CheckFailed"
	UpToDate    UpdateState = "UpToDate"
	// Available means that a newer version waits for the window, or for an earlier plan.
	Available UpdateState = "Available"
	// Blocked means that it waits for a person.
	Blocked UpdateState = "Blocked"
	Planned UpdateState = "Planned"
)

// UpdateStatus tells of the last check.
type UpdateStatus struct {
	State              UpdateState  `json:"state,omitempty"`
	Description        string       `json:"description,omitempty"`
	Notices            []string     `json:"notices,omitempty" doc:"Settings that take no effect."`
	Offered            string       `json:"offered,omitempty" doc:"The version that the server last offered."`
	LastChecked        *metav1.Time `json:"lastChecked,omitempty"`
	ObservedGeneration int64        `json:"observedGeneration,omitempty"`
}
