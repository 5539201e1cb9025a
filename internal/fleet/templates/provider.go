package templates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/addons/helm"
	"atoll.dev/atoll/internal/fleet/objects"
)

const providerFinalizer = v1alpha1.Group + "/uninstall"

func (j Judge) providerTemplate(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	t := &kcm.ProviderTemplate{}
	if err := j.Get(ctx, key, t); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	if err := j.Hold(ctx, t, providerFinalizer); err != nil {
		return 0, err
	}
	all, err := objects.List[kcm.ProviderTemplate](ctx, j)
	if err != nil {
		return 0, err
	}
	if t.DeletionTimestamp != nil {
		return j.soonUnless(false), j.removeProvider(ctx, t, all)
	}
	before, status := kinds.Copy(t), &t.Status
	archive, digest, verdict := j.Chart(ctx, kcm.SystemNamespace, t.Spec.Helm, status.ChartDigest)
	if verdict == nil {
		verdict = j.describe(ctx, t, "pt", archive, status)
	}
	if len(t.Spec.Providers) > 0 {
		status.Providers = t.Spec.Providers
	}
	if verdict = cmp.Or(verdict, checkOffer(status.Providers, archive, t.Spec.Config)); verdict == nil {
		if newest := newestFor(t, all); newest.Name != t.Name {
			verdict = fmt.Errorf("%s has taken its place; delete this one", newest.Name)
		} else {
			verdict = j.release(t).Deploy(ctx, archive, string(t.Spec.Config))
		}
	}
	status.Validity, status.ChartDigest, status.ObservedGeneration = validity(verdict), digest, t.Generation
	return 0, j.SaveStatus(ctx, before, t)
}

func checkOffer(providers []string, archive, values []byte) error {
	if len(providers) != 1 || !strings.HasPrefix(providers[0], InfrastructurePrefix) || slices.Contains(ownProviders, providers[0]) {
		return fmt.Errorf("it offers %q; it must offer one %sNAME that is not built in", providers, InfrastructurePrefix)
	}
	rendered, err := charts.Render(archive, charts.Release{Name: providers[0], Namespace: kcm.SystemNamespace, Values: string(values)})
	if strings.Contains(string(rendered), "apiVersion: operator.cluster.x-k8s.io/") {
		return errors.New("it installs a provider of Cluster API, which does not run here; a provider must serve the kind Machine of " + v1alpha1.Group)
	}
	return err
}

// release is named after the provider, so that a newer template upgrades it and no two run at once.
func (j Judge) release(t *kcm.ProviderTemplate) helm.Release {
	return helm.Release{Cluster: j.Own, Namespace: kcm.SystemNamespace, Name: t.Status.Providers[0], Timeout: 5 * time.Minute, Log: j.Log}
}

// newestFor returns the template that counts for t's provider. That is t if no other does.
func newestFor(t *kcm.ProviderTemplate, all []*kcm.ProviderTemplate) *kcm.ProviderTemplate {
	newest := t
	for _, other := range all {
		later := cmp.Or(other.CreationTimestamp.Compare(newest.CreationTimestamp.Time), cmp.Compare(other.Name, newest.Name)) > 0
		if other.DeletionTimestamp == nil && slices.Equal(other.Status.Providers, t.Status.Providers) && (later || newest.DeletionTimestamp != nil) {
			newest = other
		}
	}
	return newest
}

func (j Judge) removeProvider(ctx context.Context, t *kcm.ProviderTemplate, all []*kcm.ProviderTemplate) error {
	swept, sweptErr := j.Swept(ctx, t)
	machines, err := objects.List[v1alpha1.Machine](ctx, j.Fresh)
	if err := errors.Join(sweptErr, err); err != nil {
		return err
	}
	if offer := t.Status.Providers; !swept && len(offer) == 1 && !slices.Contains(ownProviders, offer[0]) && newestFor(t, all) == t {
		if i := slices.IndexFunc(machines, func(m *v1alpha1.Machine) bool { return InfrastructurePrefix+m.Spec.Provider == offer[0] }); i >= 0 {
			before := kinds.Copy(t)
			t.Status.ValidationError = fmt.Sprintf("it is uninstalled once its machines are gone, such as %s", client.ObjectKeyFromObject(machines[i]))
			return j.SaveStatus(ctx, before, t)
		}
		if err := j.release(t).Uninstall(ctx); err != nil {
			return err
		}
	}
	return j.Release(ctx, t, providerFinalizer)
}
