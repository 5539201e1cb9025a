// Package kinds makes plain structs into Kubernetes objects, with no generated code.
package kinds

import (
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// List is the API's answer with several Ts.
type List[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []T `json:"items"`
}

// DeepCopyObject is part of runtime.Object.
func (l *List[T]) DeepCopyObject() runtime.Object { return Copy(l) }

// Copy returns what the API would give back for an object.
func Copy[T any](object *T) *T {
	copied := new(T)
	// Such objects have come as JSON, and can go as that.
	data, _ := json.Marshal(object)
	_ = json.Unmarshal(data, copied)
	return copied
}

// Register makes T and its list known under T's name.
func Register[T any, P interface {
	*T
	runtime.Object
}](scheme *runtime.Scheme, version schema.GroupVersion,
) {
	name := reflect.TypeFor[T]().Name()
	scheme.AddKnownTypeWithName(version.WithKind(name), P(new(T)))
	scheme.AddKnownTypeWithName(version.WithKind(name+"List"), &List[T]{})
}
