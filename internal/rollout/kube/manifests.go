package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

// Describe names an object, as in "Deployment shop/web".
func Describe(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

func (c *Client) resource(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	mapping, err := c.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		// Its definition may be a moment away.
		c.mapper.Reset()
		return nil, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return c.Dynamic.Resource(mapping.Resource), nil
	}
	return c.Dynamic.Resource(mapping.Resource).Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)), nil
}

func apply(ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
	data, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return resource.Patch(ctx, object.GetName(), types.ApplyPatchType, data, metav1.PatchOptions{
		FieldManager: fieldManager, Force: new(true), FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun,
	})
}

// Current reports whether applying an object would leave it as it is. Any doubt counts as no.
func (c *Client) Current(ctx context.Context, object *unstructured.Unstructured) bool {
	resource, err := c.resource(object)
	if err != nil {
		return false
	}
	live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
	if err != nil {
		return false
	}
	next, err := apply(ctx, resource, object, metav1.DryRunAll)
	if err != nil {
		return false
	}
	for _, version := range []*unstructured.Unstructured{live, next} {
		version.SetManagedFields(nil)
		version.SetResourceVersion("")
		delete(version.Object, "status")
	}
	return equality.Semantic.DeepEqual(live, next)
}

// Apply writes objects by server-side apply. Namespaces and definitions go first, and
// an object is tried again for as long as limit, since its webhook may be starting.
func (c *Client) Apply(ctx context.Context, objects []*unstructured.Unstructured, limit time.Duration) error {
	rank := func(object *unstructured.Unstructured) int {
		return -slices.Index([]string{"CustomResourceDefinition", "Namespace"}, object.GetKind())
	}
	objects = slices.Clone(objects)
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return rank(a) - rank(b) })
	for _, object := range objects {
		var refusal error
		err := Until(ctx, limit, func(ctx context.Context) error {
			resource, err := c.resource(object)
			if err == nil {
				_, err = apply(ctx, resource, object)
			}
			if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || err != nil && strings.Contains(err.Error(), "failed to create typed patch object") {
				refusal, err = err, nil
			}
			return err
		})
		if err := cmp.Or(refusal, err); err != nil {
			return fmt.Errorf("%s: %w", Describe(object), err)
		}
	}
	return nil
}
