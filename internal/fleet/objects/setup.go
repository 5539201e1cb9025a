package objects

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
)

// Scheme has the kinds that the fleet reads and writes.
func Scheme() *runtime.Scheme {
	s := runtime.NewScheme()
	kcm.AddToScheme(s)
	v1alpha1.AddToScheme(s)
	// They fail only for a kind that is there already.
	_, _ = corev1.AddToScheme(s), admissionv1.AddToScheme(s)
	return s
}

// Controller begins the setup of one.
func (a API) Controller(m manager.Manager, name string, workers int) *builder.Builder {
	retry := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, a.Period)
	return builder.ControllerManagedBy(m).Named(name).WithOptions(controller.Options{MaxConcurrentReconciles: workers, RateLimiter: retry})
}

// Pass brings one object up to date. It returns when to come again, or 0 for the next period.
type Pass func(ctx context.Context, key client.ObjectKey) (time.Duration, error)

// Every repeats a pass for as long as it finds its object.
func (a API) Every(pass Pass) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
		next, err := pass(ctx, r.NamespacedName)
		switch {
		case IsRace(err):
			return reconcile.Result{RequeueAfter: 200 * time.Millisecond}, nil
		case err != nil || next == Never:
			return reconcile.Result{}, err
		case next == 0:
			next = a.Period
		}
		return reconcile.Result{RequeueAfter: next}, nil
	})
}

// IsRace reports whether a write has failed only because the cache was a moment behind.
func IsRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// Never is a Pass's answer for an object that is gone.
const Never time.Duration = -1

// ToCluster has a change of an object bring a pass for its cluster.
var ToCluster = handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
	if key := ClusterOf(object); key.Name != "" {
		return []reconcile.Request{{NamespacedName: key}}
	}
	return nil
})

// ToAll has any change bring a pass for each T.
func ToAll[T any, P interface {
	*T
	client.Object
}](a API) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		// After a failure, the next period does it.
		all, _ := List[T](ctx, a, client.UnsafeDisableDeepCopy)
		for _, object := range all {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(P(object))})
		}
		return requests
	})
}
