// Package kubewatch keeps local copies of Kubernetes objects and wakes loops when they change.
package kubewatch

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"atoll.dev/atoll/internal/supervise"
)

// Object is a pointer to an API type.
type Object interface {
	runtime.Object
	metav1.Object
}

// Cache mirrors the objects of one kind. Its objects are shared: do not change them.
type Cache[T Object] struct {
	informer cache.SharedIndexInformer

	mu       sync.Mutex
	triggers []supervise.Trigger
}

// Source says which objects to mirror.
type Source[T Object] struct {
	Client    cache.Getter
	Resource  string
	Namespace string
	// Labels and Fields are selectors.
	Labels, Fields string
	// Example is an empty object of the kind.
	Example T
	// Trim drops what nobody here reads, and Same says that an update changed nothing of the rest.
	Trim func(T)
	Same func(a, b T) bool
}

// Start mirrors src until the group stops.
func Start[T Object](g *supervise.Group, src Source[T]) *Cache[T] {
	list := cache.NewFilteredListWatchFromClient(src.Client, src.Resource, src.Namespace, func(o *metav1.ListOptions) {
		o.LabelSelector, o.FieldSelector = src.Labels, src.Fields
	})
	c := &Cache[T]{informer: cache.NewSharedIndexInformer(list, src.Example, 0, nil)}
	// These calls fail only on an informer that has been started.
	_ = c.informer.SetTransform(func(item any) (any, error) {
		if object, ok := item.(T); ok {
			object.SetManagedFields(nil)
			if src.Trim != nil {
				src.Trim(object)
			}
		}
		return item, nil
	})
	_, _ = c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { c.changed() },
		DeleteFunc: func(any) { c.changed() },
		UpdateFunc: func(before, after any) {
			a, aOK := before.(T)
			b, bOK := after.(T)
			if src.Same == nil || !aOK || !bOK || !src.Same(a, b) {
				c.changed()
			}
		},
	})
	// Not waited for: a reflector that is backing off may not notice the stop for many seconds.
	ctx, cancel := context.WithCancel(context.Background())
	g.OnStop(cancel)
	go c.informer.RunWithContext(ctx)
	return c
}

func (c *Cache[T]) changed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, trigger := range c.triggers {
		trigger.Pull()
	}
}

// Notify pulls trigger at each change, until the group stops.
func (c *Cache[T]) Notify(g *supervise.Group, trigger supervise.Trigger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.triggers = append(c.triggers, trigger)
	g.OnStop(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.triggers = slices.DeleteFunc(c.triggers, func(t supervise.Trigger) bool { return t == trigger })
	})
}

// Synced reports whether the first listing has arrived. Before that, an empty cache means nothing.
func (c *Cache[T]) Synced() bool { return c.informer.HasSynced() }

// List returns all objects, in no order.
func (c *Cache[T]) List() []T {
	var objects []T
	for _, item := range c.informer.GetStore().List() {
		if object, ok := item.(T); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

// Get returns the object whose key is name, or namespace/name.
func (c *Cache[T]) Get(key string) (T, bool) {
	item, _, _ := c.informer.GetStore().GetByKey(key)
	object, ok := item.(T)
	return object, ok
}

// ConfigMaps mirrors those in kube-system that match the selectors.
func ConfigMaps(g *supervise.Group, client kubernetes.Interface, labels, fields string) *Cache[*corev1.ConfigMap] {
	return Start(g, Source[*corev1.ConfigMap]{
		Client: client.CoreV1().RESTClient(), Resource: "configmaps", Namespace: metav1.NamespaceSystem,
		Labels: labels, Fields: fields, Example: &corev1.ConfigMap{},
	})
}
