package helm

import (
	"errors"
	"io"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/cli-runtime/pkg/resource"
)

// guard stands between Helm and the release's objects, and lets nothing but an uninstall delete data.
type guard struct {
	kube.Interface
	session *session
	// mending says that the action follows one that did not finish.
	mending      bool
	uninstalling bool
	// refusal is the reason for a failed uninstall, which Helm does not pass on.
	refusal error
}

// holdsNoData is false for the kinds whose deletion a rollback cannot undo.
func holdsNoData(object *resource.Info) bool {
	switch object.Mapping.GroupVersionKind.GroupKind().String() {
	case "PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition.apiextensions.k8s.io":
		return false
	}
	return true
}

// Build leaves validation to the API server, which spares loading its schemas.
func (g *guard) Build(manifest io.Reader, _ bool) (kube.ResourceList, error) {
	if !g.uninstalling {
		return g.Interface.Build(manifest, false)
	}
	objects, err := g.buildKnown(manifest)
	g.refusal = errors.Join(g.refusal, err)
	return objects, err
}

// buildKnown skips the objects that went with their definition.
func (g *guard) buildKnown(manifest io.Reader) (kube.ResourceList, error) {
	objects, err := g.Interface.Build(manifest, false)
	return objects, utilerrors.FilterOut(err, meta.IsNoMatchError)
}

// Update deletes what is only in former, and does so before it is known whether the new revision works.
func (g *guard) Update(former, wanted kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	former = former.Filter(func(object *resource.Info) bool { return holdsNoData(object) || wanted.Contains(object) })
	if g.mending {
		if err := g.session.clearStuckJobs(wanted); err != nil {
			return &kube.Result{}, err
		}
	}
	result, err := g.Interface.Update(former, wanted, options...)
	if err == nil && g.mending {
		err = g.session.clearStuckPods(wanted)
	}
	return result, err
}

// deletable spares the volumes that hooks have made, when those run again.
func (g *guard) deletable(objects kube.ResourceList) kube.ResourceList {
	if g.mending {
		return objects.Filter(holdsNoData)
	}
	return objects
}

func (g *guard) Delete(objects kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	if objects = g.deletable(objects); len(objects) == 0 {
		return &kube.Result{}, nil
	}
	result, problems := g.Interface.Delete(objects, policy)
	g.refusal = errors.Join(g.refusal, errors.Join(problems...))
	return result, problems
}

func (g *guard) GetWaiter(strategy kube.WaitStrategy) (kube.Waiter, error) {
	waiter, err := g.Interface.GetWaiter(strategy)
	return guardedWaiter{waiter, g}, err
}

type guardedWaiter struct {
	kube.Waiter
	guard *guard
}

func (w guardedWaiter) WaitForDelete(objects kube.ResourceList, timeout time.Duration) error {
	if objects = w.guard.deletable(objects); len(objects) == 0 {
		return nil
	}
	return w.Waiter.WaitForDelete(objects, timeout)
}

// owns reads an object, and reports whether it is the release's.
func (s *session) owns(object *resource.Info) bool {
	if object.Get() != nil {
		return false
	}
	live, err := meta.Accessor(object.Object)
	return err == nil && s.marked(live)
}

func (s *session) marked(object metav1.Object) bool {
	marks := object.GetAnnotations()
	return marks["meta.helm.sh/release-name"] == s.name && marks["meta.helm.sh/release-namespace"] == s.namespace
}
