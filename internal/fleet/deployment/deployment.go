// Package deployment turns each ClusterDeployment into the objects that its template renders.
package deployment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/fleet/services"
	"atoll.dev/atoll/internal/fleet/templates"
)

// Keeper runs on the manager.
type Keeper struct {
	templates.Library
	// Check has the layers below say what they would refuse.
	Check func(*v1alpha1.Cluster, []v1alpha1.Make) error

	// renderings holds the last of each deployment, by its key.
	renderings sync.Map
}

// Start adds its controllers.
func (k *Keeper) Start(m manager.Manager) error {
	all, edits := objects.ToAll[kcm.ClusterDeployment](k.API), builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return errors.Join(
		k.Controller(m, "credentials", 2).For(&kcm.Credential{}).Complete(k.Every(k.credential)),
		k.Controller(m, "deployments", 2).For(&kcm.ClusterDeployment{}).
			Watches(&v1alpha1.Cluster{}, objects.ToCluster).Watches(&v1alpha1.MachinePool{}, objects.ToCluster, edits).Watches(&v1alpha1.Machine{}, objects.ToCluster, edits).
			Watches(&kcm.ClusterTemplate{}, all).Watches(&kcm.ClusterTemplateChain{}, all).Watches(&kcm.Credential{}, all).Complete(k.Every(k.pass)),
	)
}

func (k *Keeper) pass(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	d := &kcm.ClusterDeployment{}
	if err := k.Get(ctx, key, d); err != nil {
		k.renderings.Delete(key)
		return objects.Never, client.IgnoreNotFound(err)
	}
	if err := k.Hold(ctx, d, kcm.DeploymentFinalizer); err != nil {
		return 0, err
	}
	cluster := &v1alpha1.Cluster{}
	err := k.Get(ctx, key, cluster)
	if err == nil {
		// A pause must work whatever is wrong with the template.
		err = k.Edit(ctx, cluster, func() { passOn(d, cluster) })
	}
	if client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if d.DeletionTimestamp != nil {
		return 0, k.remove(ctx, d, cluster)
	}
	before := kinds.Copy(d)
	r, err := k.declare(ctx, d)
	if err != nil || d.Generation != before.Generation {
		return 0, err
	}
	if r.cluster != nil && !d.Spec.DryRun && !objects.Same(r.cluster.Spec, cluster.Spec) {
		// Its status is about the one before.
		cluster.Generation++
	}
	summarise(d, cluster)
	// With the lock, as the services' part may be newer than the condition that is made from it.
	return 0, k.SaveStatus(ctx, before, d, client.MergeFromWithOptimisticLock{})
}

var passedOn = []string{v1alpha1.PausedAnnotation, v1alpha1.RepairPausedAnnotation, v1alpha1.RepairAnywayAnnotation}

func passOn(d *kcm.ClusterDeployment, cluster *v1alpha1.Cluster) {
	for _, name := range passedOn {
		if delete(cluster.Annotations, name); v1alpha1.Marked(d, name) {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, name, "true")
		}
	}
}

// declare goes as far as it can, and says that in the conditions. It returns only the API's failures.
func (k *Keeper) declare(ctx context.Context, d *kcm.ClusterDeployment) (r rendering, err error) {
	judge := func(name string, verdict error) bool {
		return objects.Judge(&d.Status.Conditions, d.Generation, name, verdict)
	}
	template, templateErr := k.template(ctx, d)
	if templateErr == nil && d.Spec.Config == nil && template.Status.Config != nil && d.Status.Template == "" {
		// As k0rdent does: the defaults are for editing, and not for running.
		return r, k.Edit(ctx, d, func() { d.Spec.Config, d.Spec.DryRun = template.Status.Config, true })
	}
	identity, credentialErr := k.identity(ctx, d)
	verdict := error(objects.Waiting("it waits for the template and the credential"))
	if templateReady, credentialReady := judge(kcm.TemplateReady, templateErr), judge(kcm.CredentialReady, credentialErr); templateReady && credentialReady {
		r, verdict = k.render(ctx, d, template, identity)
	}
	if d.Status.Makes = nil; !judge(kcm.HelmChartReady, verdict) {
		judge(kcm.HelmReleaseReady, objects.Waiting("nothing is changed until the template renders"))
		return rendering{}, nil
	}
	d.Status.Makes, verdict = r.makes(), k.apply(ctx, d, r)
	if objects.IsRace(verdict) {
		return r, verdict
	}
	if judge(kcm.HelmReleaseReady, verdict) && !d.Spec.DryRun {
		d.Status.Template, d.Status.K8sVersion = d.Spec.Template, template.Status.K8sVersion
	}
	return r, nil
}

func (k *Keeper) template(ctx context.Context, d *kcm.ClusterDeployment) (*kcm.ClusterTemplate, error) {
	last := cmp.Or(d.Status.Template, d.Spec.Template)
	upgrades, bound, err := templates.Upgrades(ctx, k, d.Namespace, last)
	if d.Status.AvailableUpgrades = upgrades; err != nil {
		return nil, err
	} else if bound && d.Spec.Template != last && !slices.Contains(upgrades, d.Spec.Template) {
		return nil, fmt.Errorf("%s may not follow %s; a ClusterTemplateChain allows only %q", d.Spec.Template, last, upgrades)
	}
	t, err := templates.Find(ctx, k, d.Namespace, d.Spec.Template)
	switch {
	case err != nil:
		return nil, err
	case t.Status.ObservedGeneration == 0:
		return nil, objects.Waiting("the template is being read")
	case !t.Status.Valid:
		return nil, fmt.Errorf("the template %s is not valid: %s", t.Name, t.Status.ValidationError)
	}
	return t, nil
}

func summarise(d *kcm.ClusterDeployment, cluster *v1alpha1.Cluster) {
	status := &d.Status
	var verdict error
	switch {
	case d.Spec.DryRun && cluster.UID == "":
	case cluster.Status.ObservedGeneration != cluster.Generation || cluster.UID == "":
		verdict = objects.Waiting("the declaration is being read")
	case cluster.Status.Stuck:
		verdict = errors.New(cluster.Status.Message)
	case !cluster.Status.Ready:
		verdict = objects.Waiting(cluster.Status.Message)
	}
	objects.Judge(&status.Conditions, d.Generation, kcm.CAPIClusterSummary, verdict)
	meta.SetStatusCondition(&status.Conditions, services.Condition(d))
	if v1alpha1.Marked(d, v1alpha1.PausedAnnotation) {
		objects.Judge(&status.Conditions, d.Generation, kcm.Paused, nil)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, kcm.Paused)
	}
	ready := metav1.Condition{Type: kcm.Ready, Status: metav1.ConditionTrue, Reason: kcm.Succeeded, Message: "Object is ready", ObservedGeneration: d.Generation}
	if d.Spec.DryRun {
		ready.Message = "the dry run has passed; remove dryRun to apply it"
	}
	for _, name := range []string{kcm.TemplateReady, kcm.CredentialReady, kcm.HelmChartReady, kcm.HelmReleaseReady, kcm.CAPIClusterSummary, kcm.ServicesInReadyState} {
		if c := meta.FindStatusCondition(status.Conditions, name); c != nil && c.Status != metav1.ConditionTrue {
			if ready.Status, ready.Reason, ready.Message = c.Status, c.Reason, c.Message; name == kcm.ServicesInReadyState {
				ready.Message += " services are deployed"
			}
			break
		}
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	if version, _, _ := strings.Cut(cluster.Status.Version, "+"); version != "" {
		status.K8sVersion = version
	}
	status.ObservedGeneration, status.Notices = d.Generation, slices.Concat(notices(d.Spec), services.Notices(d.Spec.ServiceSpec), cluster.Status.Notices)
}

func notices(spec kcm.DeploymentSpec) (all []string) {
	if spec.PropagateCredentials != nil && *spec.PropagateCredentials {
		all = append(all, "spec.propagateCredentials has no effect: no cloud controller runs, and no credential leaves the manager")
	}
	if spec.CleanupOnDeletion {
		all = append(all, "spec.cleanupOnDeletion has no effect: Services and claims go with the machines")
	}
	return all
}
