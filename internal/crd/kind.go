package crd

import (
	"context"
	"reflect"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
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

// Column is one that kubectl shows.
type Column = apiextensionsv1.CustomResourceColumnDefinition

func (k Kind[T]) name() string { return reflect.TypeFor[T]().Name() }

func (k Kind[T]) resource() schema.GroupVersionResource {
	return k.Version.WithResource(strings.ToLower(k.name()) + "s")
}

// Objects is the untyped client.
func (k Kind[T]) Objects() dynamic.ResourceInterface { return k.Client.Resource(k.resource()) }

// Define takes the schema from T's fields, and from their tags doc, pattern and required.
func (k Kind[T]) Define(ctx context.Context, description string, columns ...Column) error {
	root := schemaOf(reflect.TypeFor[T]())
	root.Description = description
	return Define(ctx, k.Client, k.resource(), k.name(), apiextensionsv1.ClusterScoped, apiextensionsv1.CustomResourceDefinitionVersion{
		Schema:                   &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: root},
		Subresources:             &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
		AdditionalPrinterColumns: append(columns, Column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}),
	})
}

type props = apiextensionsv1.JSONSchemaProps

func schemaOf(t reflect.Type) *props {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[metav1.Time]():
		return &props{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[metav1.ObjectMeta]():
		return &props{Type: "object"}
	case kind == reflect.Pointer:
		return schemaOf(t.Elem())
	case kind == reflect.Slice:
		return &props{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: schemaOf(t.Elem())}}
	case kind == reflect.Map:
		return &props{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: schemaOf(t.Elem())}}
	case kind == reflect.Struct:
		object := &props{Type: "object", Properties: map[string]props{}}
		addFields(object, t)
		return object
	case kind == reflect.Bool:
		return &props{Type: "boolean"}
	case kind == reflect.String:
		return &props{Type: "string"}
	}
	return &props{Type: "integer", Format: "int64"}
}

func addFields(object *props, t reflect.Type) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			addFields(object, field.Type)
			continue
		}
		property := schemaOf(field.Type)
		if property.Description = field.Tag.Get("doc"); property.Items != nil {
			property.Items.Schema.Pattern = field.Tag.Get("pattern")
		} else {
			property.Pattern = field.Tag.Get("pattern")
		}
		if object.Properties[name] = *property; field.Tag.Get("required") != "" {
			object.Required = append(object.Required, name)
		}
	}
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
