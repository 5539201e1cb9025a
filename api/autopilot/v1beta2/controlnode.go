package v1beta2

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ModeAnnotation holds "controller" or "controller+worker".
const ModeAnnotation = "autopilot.k0sproject.io/mode"

// ControlNode is to a controller what a Node is to a worker. It stays after its controller has gone.
type ControlNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Status ControlNodeStatus `json:"status,omitzero"`
}

// ControlNodeStatus is what the controller says of itself.
type ControlNodeStatus struct {
	Addresses  []corev1.NodeAddress `json:"addresses,omitempty"`
	K0sVersion string               `json:"k0sVersion,omitempty"`
}
