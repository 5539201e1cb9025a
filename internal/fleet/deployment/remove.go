package deployment

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/objects"
)

// remove is the only place where the destruction of a cluster begins.
func (k *Keeper) remove(ctx context.Context, d *kcm.ClusterDeployment, cluster *v1alpha1.Cluster) error {
	key := client.ObjectKeyFromObject(d)
	swept, sweptErr := k.Swept(ctx, d)
	machines, err := objects.List[v1alpha1.Machine](ctx, k.Fresh, objects.Of(key))
	switch {
	case sweptErr != nil || err != nil:
		return errors.Join(sweptErr, err)
	case swept && !v1alpha1.Marked(cluster, v1alpha1.DestroyAnnotation):
		k.Log.Warn("a deployment goes with its namespace or its definition; its machines stay, and are adopted when it is applied again", "cluster", key)
		return k.Release(ctx, d, kcm.DeploymentFinalizer)
	case v1alpha1.Marked(d, v1alpha1.ProtectAnnotation):
		return k.sayDeleting(ctx, d, "it is protected; to destroy its machines, remove the annotation "+v1alpha1.ProtectAnnotation)
	case v1alpha1.Marked(d, v1alpha1.PausedAnnotation):
		return k.sayDeleting(ctx, d, "it is paused; to destroy its machines, remove the annotation "+v1alpha1.PausedAnnotation)
	case len(machines) > 0 && cluster.UID == "":
		cluster.ObjectMeta = metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name, Labels: objects.Labels(d.Name)}
		cluster.Annotations, cluster.Spec.Distribution = map[string]string{v1alpha1.DestroyAnnotation: "true"}, "atoll"
		return k.Create(ctx, cluster)
	case cluster.UID != "" && !v1alpha1.Marked(cluster, v1alpha1.DestroyAnnotation):
		// Even with no machines, as the control plane may be making the first.
		return k.Edit(ctx, cluster, func() { metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, v1alpha1.DestroyAnnotation, "true") })
	case len(machines) > 0:
		m := machines[0]
		return k.sayDeleting(ctx, d, fmt.Sprintf("%d machines are left; %s: %s", len(machines), m.Name, cmp.Or(m.Status.Infrastructure.Message, m.Status.Node.Message, "it is being removed")))
	case cluster.UID != "" && !cluster.Status.Destroyed:
		return k.sayDeleting(ctx, d, cluster.Status.Message)
	}
	mine := []client.DeleteAllOfOption{client.InNamespace(d.Namespace), client.MatchingLabels(objects.Labels(d.Name))}
	for _, kind := range []client.Object{&v1alpha1.MachinePool{}, &corev1.Secret{}, &v1alpha1.Cluster{}} {
		if err := k.DeleteAllOf(ctx, kind, mine...); err != nil {
			return err
		}
	}
	return k.Release(ctx, d, kcm.DeploymentFinalizer)
}

func (k *Keeper) sayDeleting(ctx context.Context, d *kcm.ClusterDeployment, message string) error {
	before := kinds.Copy(d)
	for name, status := range map[string]metav1.ConditionStatus{kcm.Deleting: metav1.ConditionTrue, kcm.Ready: metav1.ConditionFalse} {
		meta.SetStatusCondition(&d.Status.Conditions, metav1.Condition{Type: name, Status: status, Reason: kcm.Deleting, Message: message, ObservedGeneration: d.Generation})
	}
	return k.SaveStatus(ctx, before, d)
}
