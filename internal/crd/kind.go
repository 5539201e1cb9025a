package crd

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// Kind is a cluster-scoped resource with a status, whose objects are Ts. It is named after T.
type Kind[T any] struct {
	Client  dynamic.Interface
	Version schema.GroupVersion
}

func (k Kind[T]) name() string { return reflect.TypeFor[T]().Name() }

func (k Kind[T]) resource() schema.GroupVersionResource {
	return Definition{Type: reflect.TypeFor[T](), Version: k.Version}.Resource()
}

// Objects is the untyped client.
func (k Kind[T]) Objects() dynamic.ResourceInterface { return k.Client.Resource(k.resource()) }

// Define writes the kind's definition.
func (k Kind[T]) Define(ctx context.Context, description string, columns ...Column) error {
	return Definition{Type: reflect.TypeFor[T](), Version: k.Version, Description: description, Columns: columns}.Write(ctx, k.Client)
}

func decode[T any](item *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	object := new(T)
	return object, runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, object)
}

// Get returns one object.
func (k Kind[T]) Get(ctx context.Context, name string) (*T, error) {
	return decode[T](k.Objects().Get(ctx, name, metav1.GetOptions{}))
}

// List returns all objects.
func (k Kind[T]) List(ctx context.Context) ([]*T, error) {
	list, err := k.Objects().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	objects := make([]*T, len(list.Items))
	for i := range list.Items {
		if objects[i], err = decode[T](&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func (k Kind[T]) encode(object *T) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	item := &unstructured.Unstructured{Object: content}
	item.SetGroupVersionKind(k.Version.WithKind(k.name()))
	return item, err
}

// Create stores a new object.
func (k Kind[T]) Create(ctx context.Context, object *T) error {
	item, err := k.encode(object)
	if err == nil {
		_, err = k.Objects().Create(ctx, item, metav1.CreateOptions{})
	}
	return err
}

// Apply makes the object, or its status, say what object does. What others have added stays.
func (k Kind[T]) Apply(ctx context.Context, object *T, subresource ...string) error {
	item, err := k.encode(object)
	if err == nil {
		_, err = k.Objects().Apply(ctx, item.GetName(), item, metav1.ApplyOptions{FieldManager: "atoll", Force: true}, subresource...)
	}
	return err
}

// SaveStatus fails with a conflict if the object has changed since it was read.
func (k Kind[T]) SaveStatus(ctx context.Context, object *T) error {
	item, err := k.encode(object)
	if err == nil {
		_, err = k.Objects().UpdateStatus(ctx, item, metav1.UpdateOptions{})
	}
	return err
}
