package stacks

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

const lastAppliedAnnotation = "k0s.k0sproject.io/last-applied-configuration"

// takeOver makes the fields that k0s set the stack's, so that one which leaves the file leaves the object.
func takeOver(ctx context.Context, client metadata.ResourceInterface, name string) error {
	live, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	annotation := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "annotations", lastAppliedAnnotation))
	managers := sets.New[string]()
	for _, owner := range csaupgrade.FindFieldsOwners(live.ManagedFields, metav1.ManagedFieldsOperationUpdate, annotation) {
		managers.Insert(owner.Manager)
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, managers, fieldManager)
	if err == nil && patch != nil {
		_, err = client.Patch(ctx, name, types.JSONPatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// labelled finds the objects of a stack that has no record, as k0s left them.
// An aggregated API that does not answer is passed over: what is not found is only never deleted.
func (t *term) labelled(stack string) (found []ref, err error) {
	lists, err := discovery.ServerPreferredResourcesWithContext(t.ctx, discovery.ToDiscoveryInterfaceWithContext(t.discovery))
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("look for the objects of the stack %s: %w", stack, err)
	}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, kind := range list.APIResources {
			if !slices.Contains(kind.Verbs, "list") || !slices.Contains(kind.Verbs, "delete") || kind.Kind == "Event" {
				continue
			}
			objects, err := t.objects.Resource(version.WithResource(kind.Name)).List(t.ctx, metav1.ListOptions{LabelSelector: stackLabel + "=" + stack})
			if err != nil {
				t.log.Warn("cannot look for objects that k0s applied", "stack", stack, "kind", kind.Kind, "error", err)
				continue
			}
			for _, o := range objects.Items {
				// Kubernetes copies the label to what it derives from an object.
				if o.Annotations[checksumAnnotation] != "" && len(o.OwnerReferences) == 0 {
					found = append(found, ref{version.Group, kind.Kind, o.Namespace, o.Name})
				}
			}
		}
	}
	return found, t.ctx.Err()
}
