// Package crd installs the definitions of custom resources, and tells when their objects change.
package crd

import (
	"context"
	"fmt"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"atoll.dev/atoll/internal/supervise"
)

// Define creates or updates a resource that has one version.
func Define(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource, kind string,
	scope apiextensionsv1.ResourceScope, version apiextensionsv1.CustomResourceDefinitionVersion, shortNames ...string,
) error {
	version.Name, version.Served, version.Storage = resource.Version, true, true
	definition := apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: resource.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: resource.Group, Scope: scope, Versions: []apiextensionsv1.CustomResourceDefinitionVersion{version},
			Names: apiextensionsv1.CustomResourceDefinitionNames{
				Kind: kind, ListKind: kind + "List", Plural: resource.Resource, Singular: strings.ToLower(kind), ShortNames: shortNames,
			},
		},
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&definition)
	if err != nil {
		return err
	}
	delete(content, "status")
	definitions := client.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	if _, err = definitions.Apply(ctx, definition.Name, &unstructured.Unstructured{Object: content}, metav1.ApplyOptions{FieldManager: "atoll", Force: true}); err != nil {
		return fmt.Errorf("write the definition of %s: %w", kind, err)
	}
	return nil
}

// Notify pulls changed at each change of the objects, until the group stops.
// It backs off less than an informer, since a controller restarts its own API server.
func Notify(g *supervise.Group, objects dynamic.ResourceInterface, changed supervise.Trigger) {
	g.Go(func(ctx context.Context) {
		for {
			if watcher, err := objects.Watch(ctx, metav1.ListOptions{}); err == nil {
				changed.Pull()
				for range watcher.ResultChan() {
					changed.Pull()
				}
				changed.Pull()
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
	})
}
