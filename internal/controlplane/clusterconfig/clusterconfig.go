// Package clusterconfig names the object that holds a dynamic config, and converts to and from it.
package clusterconfig

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// Resource is that of the ClusterConfig objects.
var Resource = schema.GroupVersionResource{Group: "k0s.k0sproject.io", Version: "v1beta1", Resource: "clusterconfigs"}

// The one object that counts.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "k0s"
)

// Each controller tells in an Event what it made of each revision of the object. The Event's
// source.host is the controller's name, and its involvedObject.uid the object's.
const (
	// EventSelector is the field selector of those Events.
	EventSelector = "involvedObject.name=" + Name
	ReasonSuccess = "SuccessfulReconcile"
	ReasonFailure = "FailedReconciling"
	// GenerationAnnotation holds, on an Event, the metadata.generation that it is about.
	GenerationAnnotation = "atoll.dev/generation"
)

// Object returns the object that a controller with that config would seed.
func Object(config *v1beta1.ClusterConfig) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(v1beta1.ClusterConfig{
		TypeMeta:   v1beta1.Default().TypeMeta,
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name},
		Spec:       config.Spec.ClusterWide(),
	})
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	return object, object.UnmarshalJSON(data)
}

// Read returns what a controller with the settings local runs with under an object, and the notices about the object.
func Read(object *unstructured.Unstructured, local v1beta1.ClusterSpec) (v1beta1.ClusterSpec, []string, error) {
	spec, err := json.Marshal(object.Object["spec"])
	if err != nil {
		return local, nil, err
	}
	return local.WithDynamic(spec)
}

// Matches reports whether an object is valid and means the same as the one that config would seed, however it is written.
func Matches(object *unstructured.Unstructured, config *v1beta1.ClusterConfig) bool {
	seed, err := Object(config)
	if err != nil {
		return false
	}
	want, wantValid := meaning(seed, config.Spec)
	got, valid := meaning(object, config.Spec)
	return wantValid && valid && bytes.Equal(want, got)
}

func meaning(object *unstructured.Unstructured, local v1beta1.ClusterSpec) (data []byte, valid bool) {
	spec, _, err := Read(object, local)
	if err == nil {
		data, err = json.Marshal(spec.ClusterWide())
	}
	return data, err == nil
}
