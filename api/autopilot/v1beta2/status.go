package v1beta2

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// State is that of a plan, or of one of its commands.
type State string

// The states. All but the first two are final.
const (
	// Schedulable means that the next host may begin, and SchedulableWait that the plan waits for some.
	Schedulable     State = "Schedulable"
	SchedulableWait State = "SchedulableWait"
	Completed       State = "Completed"
	// IncompleteTargets means that a host is not in the cluster, or that no file is named for its platform.
	IncompleteTargets State = "IncompleteTargets"
	// Restricted means that the plan names a kind of host that --exclude-from-plans protects.
	Restricted State = "Restricted"
	// Warning means that a check has refused the plan before any change.
	Warning     State = "Warning"
	ApplyFailed State = "ApplyFailed"
)

// Running reports whether more hosts may still begin.
func (s State) Running() bool { return s == Schedulable || s == SchedulableWait }

// NodeState is how one host stands in one command.
type NodeState string

// The states of a host.
const (
	SignalPending         NodeState = "SignalPending"
	SignalSent            NodeState = "SignalSent"
	SignalCompleted       NodeState = "SignalCompleted"
	SignalMissingNode     NodeState = "SignalMissingNode"
	SignalMissingPlatform NodeState = "SignalMissingPlatform"
	SignalApplyFailed     NodeState = "SignalApplyFailed"
)

// Step divides the states SignalPending and SignalSent.
type Step string

// The steps, in order.
const (
	Downloading Step = "Downloading"
	Verified    Step = "Verified"
	Draining    Step = "Draining"
	Updating    Step = "Updating"
	Uncordoning Step = "Uncordoning"
)

// PlanStatus is all that a controller needs to carry a plan on.
type PlanStatus struct {
	State    State           `json:"state,omitempty"`
	Commands []CommandStatus `json:"commands,omitempty" doc:"Each is at the index of its command."`

	Description string   `json:"description,omitempty" doc:"What the plan waits for, or why it has stopped."`
	Progress    string   `json:"progress,omitempty" doc:"How many of the hosts of all commands are done."`
	Notices     []string `json:"notices,omitempty" doc:"Settings that take no effect."`
	Backup      string   `json:"backup,omitempty" doc:"Where the backup is that was taken before the first change."`
	Started     *Started `json:"started,omitempty" doc:"The commands as they were when the plan started."`
}

// Started fixes the commands.
type Started struct {
	Generation int64     `json:"generation"`
	Commands   []Command `json:"commands"`
}

// CommandStatus has the field of its command's kind.
type CommandStatus struct {
	ID           int          `json:"id"`
	State        State        `json:"state"`
	Description  string       `json:"description,omitempty"`
	K0sUpdate    *HostsStatus `json:"k0supdate,omitempty"`
	AirgapUpdate *HostsStatus `json:"airgapupdate,omitempty"`
}

// HostsStatus lists a command's targets.
type HostsStatus struct {
	Controllers []NodeStatus `json:"controllers,omitempty"`
	Workers     []NodeStatus `json:"workers,omitempty"`
}

// Hosts returns whichever field is set.
func (c CommandStatus) Hosts() *HostsStatus {
	switch {
	case c.K0sUpdate != nil:
		return c.K0sUpdate
	case c.AirgapUpdate != nil:
		return c.AirgapUpdate
	}
	return &HostsStatus{}
}

// NodeStatus is one host in one command.
type NodeStatus struct {
	Name                 string      `json:"name"`
	State                NodeState   `json:"state"`
	LastUpdatedTimestamp metav1.Time `json:"lastUpdatedTimestamp"`

	Step   Step   `json:"step,omitempty"`
	Detail string `json:"detail,omitempty"`
}
