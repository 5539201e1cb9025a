package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/pager"
)

// removedBy goes by upstream's own schedule, which each version that is not yet stable carries in its Go type.
func removedBy(kind schema.GroupVersionKind, minor int) bool {
	object, _ := scheme.Scheme.New(kind)
	dated, ok := object.(interface{ APILifecycleRemoved() (major, minor int) })
	if !ok {
		return false
	}
	_, removal := dated.APILifecycleRemoved()
	return removal <= minor
}

// RemovedInUse names the served APIs that Kubernetes 1.minor removes and that objects are written with, each with an example.
func (c *Client) RemovedInUse(ctx context.Context, minor int) ([]string, error) {
	_, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, discovery.ToDiscoveryInterfaceWithContext(c.Discovery()))
	// An aggregated API that is down is none of Kubernetes' own.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	var doomed []schema.GroupVersionResource
	survives := map[schema.GroupResource]bool{}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, served := range list.APIResources {
			if resource := version.WithResource(served.Name); !removedBy(version.WithKind(served.Kind), minor) {
				survives[resource.GroupResource()] = true
			} else if slices.Contains(served.Verbs, "list") {
				doomed = append(doomed, resource)
			}
		}
	}
	var inUse []string
	for _, resource := range doomed {
		var users []string
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.Dynamic.Resource(resource).List(ctx, options)
		})
		if err := pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
			if object, ok := item.(*unstructured.Unstructured); ok && (!survives[resource.GroupResource()] || writtenWith(object, resource.GroupVersion().String())) {
				users = append(users, strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/"))
			}
			return nil
		}); err != nil {
			return nil, err
		}
		if len(users) > 0 {
			inUse = append(inUse, fmt.Sprintf("%s of %s (%d, such as %s)", resource.Resource, resource.GroupVersion(), len(users), users[0]))
		}
	}
	slices.Sort(inUse)
	return inUse, nil
}

func writtenWith(object metav1.Object, apiVersion string) bool {
	var applied metav1.TypeMeta
	_ = json.Unmarshal([]byte(object.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &applied)
	// kubectl's entry keeps its old version after the file has moved on.
	return applied.APIVersion == apiVersion || slices.ContainsFunc(object.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.APIVersion == apiVersion && (applied.APIVersion == "" || !strings.HasPrefix(e.Manager, "kubectl"))
	})
}
