// Package adopt makes the objects of a restored datastore fit the controller that now runs it.
// Every step can be killed and taken again.
package adopt

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// Cluster is a restored cluster whose API is up.
type Cluster struct {
	client kubernetes.Interface
	// meta needs no discovery, which the APIService of a server that is gone would break.
	meta metadata.Interface
	log  *slog.Logger
}

type (
	object = metav1.PartialObjectMetadata
	kind   = schema.GroupVersionResource
)

var (
	pods   = corev1.SchemeGroupVersion.WithResource("pods")
	nodes  = corev1.SchemeGroupVersion.WithResource("nodes")
	leases = kind{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
)

// Connect takes an administrator's credentials.
func Connect(config *rest.Config, log *slog.Logger) (Cluster, error) {
	config = rest.CopyConfig(config)
	// The requests come one at a time.
	config.QPS, config.Timeout, config.WarningHandler = -1, time.Minute, rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return Cluster{}, err
	}
	meta, err := metadata.NewForConfig(config)
	return Cluster{client: client, meta: meta, log: log}, err
}

// list takes a kind that the cluster does not have for one without objects.
func (c Cluster) list(ctx context.Context, k kind, namespace string, options metav1.ListOptions) ([]object, error) {
	list, err := c.meta.Resource(k).Namespace(namespace).List(ctx, options)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list %s: %w", k.Resource, err)
	}
	return list.Items, nil
}

// remove deletes an object at once: whoever would end its grace period or clear its finalizers is gone.
func (c Cluster) remove(ctx context.Context, k kind, o object) error {
	client := c.meta.Resource(k).Namespace(o.Namespace)
	var err error
	if len(o.Finalizers) > 0 {
		_, err = client.Patch(ctx, o.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	if err == nil {
		err = client.Delete(ctx, o.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), PropagationPolicy: new(metav1.DeletePropagationBackground)})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s %s: %w", k.Resource, o.Name, err)
	}
	return nil
}

// removeWhere deletes the objects that doomed picks.
func (c Cluster) removeWhere(ctx context.Context, k kind, namespace string, options metav1.ListOptions, doomed func(object) bool) error {
	objects, err := c.list(ctx, k, namespace, options)
	if err != nil {
		return err
	}
	for _, o := range objects {
		if !doomed(o) {
			continue
		}
		if err := c.remove(ctx, k, o); err != nil {
			return err
		}
	}
	return nil
}

func all(object) bool { return true }
