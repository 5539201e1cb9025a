// Package v1beta1 holds EtcdMember, by which a cluster shows the members of its etcd and is asked to remove one.
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is that of the EtcdMember objects.
var Resource = schema.GroupVersionResource{Group: "etcd.k0sproject.io", Version: "v1beta1", Resource: "etcdmembers"}

// Kind is their kind.
const Kind = "EtcdMember"

// EtcdMember has the name of a controller's member. It stays after the member has gone.
type EtcdMember struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status"`
}

// Spec is what the user asks for.
type Spec struct {
	// Leave asks for the member's removal.
	Leave bool `json:"leave,omitempty"`
}

// ReconcileStatus says what came of Leave.
type ReconcileStatus string

// The outcomes.
const (
	Success ReconcileStatus = "Success"
	Failed  ReconcileStatus = "Failed"
)

// Status describes the member.
type Status struct {
	PeerAddress string `json:"peerAddress"`
	// MemberID is hexadecimal.
	MemberID        string          `json:"memberID"`
	ReconcileStatus ReconcileStatus `json:"reconcileStatus,omitempty"`
	Message         string          `json:"message,omitempty"`
	Conditions      []Condition     `json:"conditions,omitempty"`
}

// Joined is the one type of condition: whether the member is in etcd, with a vote.
const Joined = "Joined"

// Condition is one fact about the member.
type Condition struct {
	Type               string                 `json:"type"`
	Status             metav1.ConditionStatus `json:"status"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime"`
	Message            string                 `json:"message,omitempty"`
}
