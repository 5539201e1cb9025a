package stacks

import (
	"context"
	"crypto/sha256"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"atoll.dev/atoll/internal/supervise"
)

// mark stays the same for as long as nobody touches a field that the file states: whoever changes or removes
// one takes it out of the stack's managed fields. So status updates and an autoscaler's work cost no request.
type mark struct {
	uid    types.UID
	fields [sha256.Size]byte
}

func markOf(live *metav1.PartialObjectMetadata) mark {
	m := mark{uid: live.UID}
	for _, entry := range live.ManagedFields {
		if entry.Manager == fieldManager && entry.FieldsV1 != nil {
			m.fields = sha256.Sum256([]byte(entry.FieldsV1.String()))
		}
	}
	return m
}

// sighting is all that is cached of an object.
type sighting struct {
	metav1.ObjectMeta
	mark mark
}

// watches has one watch on the metadata of each kind that stacks use.
type watches struct {
	ctx     context.Context
	client  metadata.Interface
	changed supervise.Trigger
	running map[schema.GroupVersionResource]watch
}

type watch struct {
	cache.SharedIndexInformer
	stop context.CancelFunc
}

func newWatches(ctx context.Context, client metadata.Interface, changed supervise.Trigger) *watches {
	return &watches{ctx, client, changed, map[schema.GroupVersionResource]watch{}}
}

// doubts reports whether the object seems to be gone, or no longer as it was applied.
func (w *watches) doubts(o target, applied mark) bool {
	running, ok := w.running[o.resource]
	if !ok || !running.HasSynced() {
		return false
	}
	item, _, _ := running.GetStore().GetByKey(cache.NewObjectName(o.Namespace, o.Name).String())
	seen, ok := item.(*sighting)
	return !ok || seen.mark != applied
}

func (w *watches) keepOnly(targets []target) {
	wanted := sets.New[schema.GroupVersionResource]()
	for _, o := range targets {
		wanted.Insert(o.resource)
		if _, ok := w.running[o.resource]; !ok {
			w.running[o.resource] = w.start(o.resource)
		}
	}
	for resource, running := range w.running {
		if !wanted.Has(resource) {
			running.stop()
			delete(w.running, resource)
		}
	}
}

func (w *watches) start(resource schema.GroupVersionResource) watch {
	informer := metadatainformer.NewFilteredMetadataInformer(w.client, resource, metav1.NamespaceAll, 0, nil,
		func(o *metav1.ListOptions) { o.LabelSelector = stackLabel }).Informer()
	// These calls fail only on an informer that has been started.
	_ = informer.SetTransform(func(item any) (any, error) {
		if live, ok := item.(*metav1.PartialObjectMetadata); ok {
			return &sighting{metav1.ObjectMeta{Namespace: live.Namespace, Name: live.Name, ResourceVersion: live.ResourceVersion}, markOf(live)}, nil
		}
		return item, nil
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { w.changed.Pull() },
		DeleteFunc: func(any) { w.changed.Pull() },
		UpdateFunc: func(before, after any) {
			a, aOK := before.(*sighting)
			b, bOK := after.(*sighting)
			if !aOK || !bOK || a.mark != b.mark {
				w.changed.Pull()
			}
		},
	})
	ctx, stop := context.WithCancel(w.ctx)
	go informer.RunWithContext(ctx)
	go func() {
		// An object that went before the first listing causes no event.
		if cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
			w.changed.Pull()
		}
	}()
	return watch{informer, stop}
}
