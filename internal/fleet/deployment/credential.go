package deployment

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/objects"
)

func (k *Keeper) credential(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	c := &kcm.Credential{}
	if err := k.Get(ctx, key, c); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	var verdict error
	switch ref := c.Spec.IdentityRef; {
	case c.Spec.Region != "":
		verdict = errors.New("there are no regions; remove spec.region")
	case ref.Kind != "Secret":
		verdict = fmt.Errorf("spec.identityRef is of the kind %q; name a Secret", ref.Kind)
	default:
		_, verdict = objects.Content(ctx, k, c.Namespace, kcm.Reference{Kind: ref.Kind, Name: ref.Name, Namespace: ref.Namespace})
	}
	before, next := kinds.Copy(c), time.Duration(0)
	if c.Status.Ready = objects.Judge(&c.Status.Conditions, c.Generation, kcm.CredentialReady, verdict); !c.Status.Ready {
		// Secrets are not watched.
		next = min(k.Period, 5*time.Second)
	}
	return next, k.SaveStatus(ctx, before, c)
}

// identity is empty for a deployment without a credential.
func (k *Keeper) identity(ctx context.Context, d *kcm.ClusterDeployment) (ref corev1.ObjectReference, err error) {
	if d.Spec.Credential == "" {
		return ref, nil
	}
	c := &kcm.Credential{}
	if err := k.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Spec.Credential}, c); err != nil {
		return ref, fmt.Errorf("%w in the namespace %s", err, d.Namespace)
	}
	switch verdict := meta.FindStatusCondition(c.Status.Conditions, kcm.CredentialReady); {
	case verdict == nil || verdict.ObservedGeneration != c.Generation:
		return ref, objects.Waiting("the credential is being read")
	case !c.Status.Ready:
		return ref, fmt.Errorf("the Credential %s: %s", c.Name, verdict.Message)
	}
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: d.Namespace, Name: c.Spec.IdentityRef.Name}, nil
}
