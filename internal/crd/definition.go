package crd

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// Column is one that kubectl shows.
type Column = apiextensionsv1.CustomResourceColumnDefinition

// Definition is that of a kind with a status.
type Definition struct {
	// Type gives the kind its name, and its schema from the fields and their tags doc, pattern, required and immutable.
	Type        reflect.Type
	Version     schema.GroupVersion
	Namespaced  bool
	ShortNames  []string
	Description string
	Columns     []Column
}

// Resource is the kind's name in URLs.
func (d Definition) Resource() schema.GroupVersionResource {
	return d.Version.WithResource(strings.ToLower(d.Type.Name()) + "s")
}

// Write creates or updates the definition.
func (d Definition) Write(ctx context.Context, client dynamic.Interface) error {
	root, scope := schemaOf(d.Type), apiextensionsv1.ClusterScoped
	if root.Description = d.Description; d.Namespaced {
		scope = apiextensionsv1.NamespaceScoped
	}
	return Define(ctx, client, d.Resource(), d.Type.Name(), scope, apiextensionsv1.CustomResourceDefinitionVersion{
		Schema:                   &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: root},
		Subresources:             &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
		AdditionalPrinterColumns: append(d.Columns, Column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}),
	}, d.ShortNames...)
}

type props = apiextensionsv1.JSONSchemaProps

func schemaOf(t reflect.Type) *props {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[metav1.Time]():
		return &props{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[metav1.Duration]():
		// One that cannot be read would keep a watcher from reading any object of the kind.
		return &props{Type: "string", Pattern: `^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h)){1,4}$`}
	case t == reflect.TypeFor[json.RawMessage]():
		return &props{Type: "object", XPreserveUnknownFields: new(true)}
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
			property.Pattern = cmp.Or(field.Tag.Get("pattern"), property.Pattern)
		}
		if field.Tag.Get("immutable") != "" {
			property.XValidations = apiextensionsv1.ValidationRules{{Rule: "self == oldSelf", Message: "it cannot be changed; make another object"}}
		}
		if object.Properties[name] = *property; field.Tag.Get("required") != "" {
			object.Required = append(object.Required, name)
		}
	}
}
