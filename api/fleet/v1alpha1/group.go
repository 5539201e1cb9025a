// Package v1alpha1 holds the kinds that a ClusterTemplate renders, and with them the contract for providers of machines.
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"atoll.dev/atoll/api/kinds"
)

// Group also begins the names of the fleet's labels and annotations.
const Group = "fleet.atoll.dev"

// GroupVersion is that of all three kinds.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// ClusterLabel names the cluster, and so the deployment, that an object belongs to.
const ClusterLabel = Group + "/cluster"

// The annotations that people put on a ClusterDeployment. Each takes the value "true".
const (
	// ProtectAnnotation has the API refuse the deletion.
	ProtectAnnotation = Group + "/protect"
	// PausedAnnotation stops all changes, and RepairPausedAnnotation those that nobody has asked for.
	PausedAnnotation       = Group + "/paused"
	RepairPausedAnnotation = Group + "/repair-paused"
	// RepairAnywayAnnotation lets repair go on while most machines look dead.
	RepairAnywayAnnotation = Group + "/repair-anyway"
)

const (
	// AbandonVolumesAnnotation on a Machine consents to its removal with the local volumes that it holds.
	AbandonVolumesAnnotation = Group + "/abandon-volumes"
	// GoneAnnotation on a Machine vouches that a host which its provider cannot find is gone.
	GoneAnnotation = Group + "/gone"
	// AdoptedAnnotation is a provider's, on a Machine that it has written for a host that it found.
	// It holds the pool's generation, until whose end the pool does not shrink.
	AdoptedAnnotation = Group + "/adopted"
	// DestroyAnnotation on a Cluster has all its machines destroyed. Only the deletion of its deployment sets it.
	DestroyAnnotation = Group + "/destroy"
)

// Marked reports whether an object has one of the annotations that take "true".
func Marked(object metav1.Object, annotation string) bool {
	return object.GetAnnotations()[annotation] == "true"
}

// AddToScheme makes the kinds known.
func AddToScheme(s *runtime.Scheme) {
	kinds.Register[Cluster](s, GroupVersion)
	kinds.Register[MachinePool](s, GroupVersion)
	kinds.Register[Machine](s, GroupVersion)
	metav1.AddToGroupVersion(s, GroupVersion)
}
