// Package objects is what all the fleet's reconcilers do with the API.
package objects

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
)

// API is the manager's own cluster.
type API struct {
	// Client reads the fleet's kinds from a cache, and Fresh does not.
	client.Client
	Fresh  client.Reader
	Events record.EventRecorder
	Log    *slog.Logger
	// Period is how often all is looked at again.
	Period time.Duration
}

// List returns the objects of a kind.
func List[T any](ctx context.Context, from client.Reader, options ...client.ListOption) ([]*T, error) {
	var list kinds.List[T]
	if err := from.List(ctx, &list, options...); err != nil {
		return nil, err
	}
	all := make([]*T, len(list.Items))
	for i := range list.Items {
		all[i] = &list.Items[i]
	}
	return all, nil
}

// Of selects the objects of one cluster.
func Of(cluster client.ObjectKey) client.ListOption {
	return (&client.ListOptions{}).ApplyOptions([]client.ListOption{client.InNamespace(cluster.Namespace), client.MatchingLabels{v1alpha1.ClusterLabel: cluster.Name}})
}

// ClusterOf is the key of the cluster that an object belongs to, and so of its deployment.
func ClusterOf(object metav1.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[v1alpha1.ClusterLabel]}
}

// Labels are those of an object of a cluster.
func Labels(cluster string) map[string]string {
	return map[string]string{v1alpha1.ClusterLabel: cluster, kcm.ManagedLabel: "true"}
}

// Same reports whether the API would store two values alike.
func Same[T any](a, b T) bool {
	plain := func(value T) (tree any) {
		data, _ := json.Marshal(value)
		_ = json.Unmarshal(data, &tree)
		return tree
	}
	return reflect.DeepEqual(plain(a), plain(b))
}

// SaveStatus writes only what has changed since before, so each part of a status can have its own writer.
func (a API) SaveStatus(ctx context.Context, before, now client.Object, options ...client.MergeFromOption) error {
	if diff, err := client.MergeFrom(before).Data(now); err == nil && string(diff) == "{}" {
		return nil
	}
	return a.Status().Patch(ctx, now, client.MergeFromWithOptions(before, options...))
}

// Edit changes what lies outside the status. It fails with a conflict if the object is not the newest.
func (a API) Edit(ctx context.Context, object client.Object, edit func()) error {
	before := object.DeepCopyObject().(client.Object)
	if edit(); Same(before, object) {
		return nil
	}
	return a.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// Hold adds a finalizer, unless it is too late for that.
func (a API) Hold(ctx context.Context, object client.Object, finalizer string) error {
	if object.GetDeletionTimestamp() != nil || controllerutil.ContainsFinalizer(object, finalizer) {
		return nil
	}
	return a.Edit(ctx, object, func() {
		controllerutil.AddFinalizer(object, finalizer)
		// This ends the record of who wrote which field. That is half of a Machine, of which the API server keeps every recent version in memory.
		if _, isMachine := object.(*v1alpha1.Machine); isMachine {
			object.SetManagedFields([]metav1.ManagedFieldsEntry{{}})
		}
	})
}

// Release takes a finalizer off.
func (a API) Release(ctx context.Context, object client.Object, finalizer string) error {
	return client.IgnoreNotFound(a.Edit(ctx, object, func() { controllerutil.RemoveFinalizer(object, finalizer) }))
}

// Swept reports whether an object is only going with its namespace or its definition. That is no order to destroy anything.
func (a API) Swept(ctx context.Context, object client.Object) (bool, error) {
	kind, err := a.GroupVersionKindFor(object)
	if err != nil {
		return false, err
	}
	around := map[schema.GroupVersionKind]string{
		{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}: strings.ToLower(kind.Kind) + "s." + kind.Group,
		corev1.SchemeGroupVersion.WithKind("Namespace"):                                  object.GetNamespace(),
	}
	for kind, name := range around {
		container := &metav1.PartialObjectMetadata{}
		if container.SetGroupVersionKind(kind); name == "" {
			continue
		}
		if err := a.Fresh.Get(ctx, client.ObjectKey{Name: name}, container); err != nil || container.DeletionTimestamp != nil {
			return err == nil, err
		}
	}
	return false, nil
}

// Waiting marks a verdict that time will change.
type Waiting string

func (w Waiting) Error() string { return string(w) }

// Judge sets a condition from a verdict, and reports whether that was good.
func Judge(conditions *[]metav1.Condition, generation int64, name string, verdict error) bool {
	c := metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: kcm.Succeeded, ObservedGeneration: generation}
	if verdict != nil {
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, kcm.Failed, Line(verdict)
	}
	if _, waits := verdict.(Waiting); waits { //nolint:errorlint // A failure that mentions a wait is a failure.
		c.Reason = kcm.Progressing
	}
	meta.SetStatusCondition(conditions, c)
	return verdict == nil
}

// Line makes an error fit a status. It is empty for nil.
func Line(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.1500s", strings.Join(strings.Fields(err.Error()), " "))
}

// Backoff is the pause after a number of failures in a row.
func Backoff(failures int, longest time.Duration) time.Duration {
	return min(5*time.Second<<min(max(failures-1, 0), 12), longest)
}
