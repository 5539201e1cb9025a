package v1alpha1

import (
	"cmp"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/api/kinds"
)

// MachinePool keeps a number of like machines.
type MachinePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   PoolSpec   `json:"spec" required:"true"`
	Status PoolStatus `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (p *MachinePool) DeepCopyObject() runtime.Object { return kinds.Copy(p) }

// PoolSpec is the machines' number and their make.
type PoolSpec struct {
	Replicas int `json:"replicas" required:"true"`
	Make     `json:",inline"`
}

// PoolStatus counts the machines.
type PoolStatus struct {
	Replicas int `json:"replicas"`
	Ready    int `json:"ready"`
	UpToDate int `json:"upToDate"`
}

// Make describes a machine. A pool replaces its machines when Role, Provider or Settings change, and changes the rest in place.
type Make struct {
	Cluster  string   `json:"cluster" required:"true"`
	Role     string   `json:"role" required:"true" pattern:"^(controller|controller\\+worker|worker)$"`
	NoTaints bool     `json:"noTaints,omitempty"`
	Flags    []string `json:"flags,omitempty" doc:"The distribution's, as installFlags in a cluster file."`

	Provider  string          `json:"provider" required:"true" doc:"proxmox, ssh, or one of a ProviderTemplate."`
	Identity  string          `json:"identity,omitempty" doc:"The Secret of the deployment's Credential."`
	Settings  json.RawMessage `json:"settings,omitempty" doc:"The provider's, for what a machine is."`
	Placement json.RawMessage `json:"placement,omitempty" doc:"The provider's, for where a new machine goes."`
	Size      Size            `json:"size,omitzero"`
}

// IsController reports whether the machine runs a control plane.
func (m Make) IsController() bool { return m.Role != "worker" }

// Size leaves what is zero to the provider.
type Size struct {
	CPUs      int `json:"cpus,omitempty"`
	MemoryMiB int `json:"memoryMiB,omitempty"`
	DiskGiB   int `json:"diskGiB,omitempty"`
}

// Machine is one host. Its name is that of its Node.
type Machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   MachineSpec   `json:"spec" required:"true"`
	Status MachineStatus `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (m *Machine) DeepCopyObject() runtime.Object { return kinds.Copy(m) }

// MachineSpec has no Pool if a template has rendered the machine itself.
type MachineSpec struct {
	Pool string `json:"pool,omitempty"`
	Make `json:",inline"`
}

// MachineStatus has one writer for each part. Orders and Infrastructure are the contract with providers.
type MachineStatus struct {
	Orders         Orders         `json:"orders,omitzero" doc:"The control plane's word to the provider."`
	Infrastructure Infrastructure `json:"infrastructure,omitzero" doc:"The provider's word to the control plane."`
	Node           Node           `json:"node,omitzero" doc:"What the control plane knows of the host."`
}

// Orders are all that a provider may do. It repairs and destroys nothing of its own accord.
type Orders struct {
	Create        bool     `json:"create,omitempty" doc:"Make the machine. It is given once the state is Pending."`
	AuthorizedKey string   `json:"authorizedKey,omitempty" doc:"The SSH key that must open a new machine."`
	Repair        int      `json:"repair,omitempty" doc:"When it rises above repaired: end any drift, and start the machine."`
	Disposal      Disposal `json:"disposal,omitempty" doc:"What to do about a deleted Machine. Until it is set, nothing."`
}

// Disposal is the fate of a deleted Machine's host.
type Disposal string

// The disposals.
const (
	Destroy Disposal = "Destroy"
	Keep    Disposal = "Keep"
)

// State is a machine's, as its provider sees it.
type State string

// The states.
const (
	// Pending means that the provider has looked for the cluster's machines, and awaits the order to create this one.
	Pending  State = "Pending"
	Creating State = "Creating"
	Running  State = "Running"
	Stopped  State = "Stopped"
	// Lost means that the machine is proven to be gone. Any doubt is Unknown.
	Lost    State = "Lost"
	Unknown State = "Unknown"
)

// Infrastructure is what a provider reports.
type Infrastructure struct {
	State              State  `json:"state,omitempty" pattern:"^(Pending|Creating|Running|Stopped|Lost|Unknown)?$"`
	Message            string `json:"message,omitempty" doc:"What it waits for, or what has failed."`
	ObservedGeneration int64  `json:"observedGeneration,omitempty"`

	Address        string `json:"address,omitempty" doc:"Where SSH answers."`
	Port           int    `json:"port,omitempty"`
	User           string `json:"user,omitempty" doc:"root, or one who has sudo without a password."`
	HostKey        string `json:"hostKey,omitempty" doc:"Without it, the key of the first contact is pinned."`
	PrivateAddress string `json:"privateAddress,omitempty" doc:"The one for the cluster, if the provider knows it."`
	Existing       bool   `json:"existing,omitempty" doc:"It was there before: it opens to the identity's key, and is wiped and not destroyed."`
	Place          string `json:"place,omitempty" doc:"Where it is, for people."`

	Drift    string          `json:"drift,omitempty" doc:"How it differs from its size. Ending that may restart it."`
	Repaired int             `json:"repaired,omitempty" doc:"The last repair that was carried out."`
	Record   json.RawMessage `json:"record,omitempty" doc:"The provider's own notes."`
}

// Node is the control plane's record of a host.
type Node struct {
	Ready   bool   `json:"ready,omitempty"`
	Message string `json:"message,omitempty" doc:"What the machine waits for."`
	HostKey string `json:"hostKey,omitempty"`
	Joined  bool   `json:"joined,omitempty"`
	Version string `json:"version,omitempty"`

	SilentSince *metav1.Time `json:"silentSince,omitempty" doc:"Since when neither SSH nor its kubelet answers."`
	Volumes     []string     `json:"volumes,omitempty" doc:"The claims whose local volumes it holds."`
	Size        Size         `json:"size,omitzero" doc:"The last one that it had. Drift from it is a fault, and from another a declared change."`
	Drained     bool         `json:"drained,omitempty" doc:"It was cordoned for a restart."`
	Leaving     string       `json:"leaving,omitempty" doc:"Why it is being removed. That is never taken back."`
}

// CheckControllers fails unless the pools and the machines that have none come to an odd number of controllers.
func CheckControllers(pools []*MachinePool, machines []*Machine) error {
	var controllers int
	for _, pool := range pools {
		if pool.Spec.IsController() {
			controllers += pool.Spec.Replicas
		}
	}
	for _, m := range machines {
		if m.Spec.IsController() && m.Spec.Pool == "" {
			controllers++
		}
	}
	if controllers%2 == 0 {
		return fmt.Errorf("%d controllers are declared; declare an odd number, such as 1 or 3", controllers)
	}
	return nil
}

// Waits says what a machine waits for. It is empty for one that works as declared.
func (m *Machine) Waits() string {
	infra, node := m.Status.Infrastructure, m.Status.Node
	switch {
	case m.Status.Orders.Disposal != "":
		return cmp.Or(infra.Message, "it is being destroyed")
	case node.Leaving != "":
		return "it is being removed, as " + node.Leaving
	case infra.State == "":
		return cmp.Or(infra.Message, "the provider "+m.Spec.Provider+" has not seen it yet")
	case infra.State != Running || infra.Message != "":
		return cmp.Or(infra.Message, "it is "+string(infra.State))
	case m.Status.Orders.Repair > infra.Repaired:
		return "it is being repaired"
	case !node.Ready:
		return cmp.Or(node.Message, "it has not joined yet")
	case infra.Drift != "":
		return "it " + infra.Drift
	case node.Drained:
		return "it is still cordoned"
	case infra.ObservedGeneration != m.Generation:
		return "the provider has not seen its change yet"
	}
	return ""
}
