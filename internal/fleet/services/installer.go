package services

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/addons/helm"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/fleet/templates"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Installer is the only writer of a deployment's status.services.
type Installer struct{ templates.Library }

// Start adds its controllers.
func (in Installer) Start(m manager.Manager) error {
	all, edits := objects.ToAll[kcm.ClusterDeployment](in.API), builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))
	return errors.Join(
		in.Controller(m, "services", 8).For(&kcm.ClusterDeployment{}, edits).Watches(&v1alpha1.Cluster{}, objects.ToCluster).
			Watches(&kcm.MultiClusterService{}, all, edits).Watches(&kcm.ServiceTemplate{}, all).Complete(in.Every(in.pass)),
		in.Controller(m, "multi-cluster-services", 1).For(&kcm.MultiClusterService{}).
			Watches(&kcm.ClusterDeployment{}, objects.ToAll[kcm.MultiClusterService](in.API)).Complete(in.Every(in.sumUp)),
	)
}

// visit is one pass over one cluster.
type visit struct {
	Installer
	d, saved *kcm.ClusterDeployment
	cluster  *v1alpha1.Cluster
}

func (in Installer) pass(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	v := &visit{Installer: in, d: &kcm.ClusterDeployment{}, cluster: &v1alpha1.Cluster{}}
	if err := cmp.Or(in.Get(ctx, key, v.d), in.Get(ctx, key, v.cluster)); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	multis, err := objects.List[kcm.MultiClusterService](ctx, in)
	wanted := wishes(v.d, v.cluster.Labels, multis)
	if err != nil || len(wanted)+len(v.d.Status.Services) == 0 || v.d.DeletionTimestamp != nil || v.d.Spec.DryRun || v1alpha1.Marked(v.d, v1alpha1.PausedAnnotation) {
		return 0, err
	}
	// The last pass's record may not have reached the cache.
	if err := in.Fresh.Get(ctx, key, v.d); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	v.saved, wanted = kinds.Copy(v.d), wishes(v.d, v.cluster.Labels, multis)
	for _, s := range slices.Backward(slices.Clone(v.d.Status.Services)) {
		if !slices.ContainsFunc(wanted, func(w wish) bool { return w.ServiceName == s.ServiceName }) {
			err = errors.Join(err, v.withdraw(ctx, s, multis))
		}
	}
	// Each round may clear the way for another.
	for progress := true; progress && err == nil; {
		progress = false
		for _, w := range wanted {
			before := v.status(w.ServiceName).State
			err = errors.Join(err, v.grant(ctx, w, w.awaits(wanted, v.d.Status.Services)))
			progress = progress || before != kcm.ServiceDeployed && v.status(w.ServiceName).State == kcm.ServiceDeployed
		}
	}
	return 0, errors.Join(err, v.save(ctx))
}

func (v *visit) status(name kcm.ServiceName) *kcm.ServiceStatus {
	all := &v.d.Status.Services
	i := slices.IndexFunc(*all, func(s kcm.ServiceStatus) bool { return s.ServiceName == name })
	if i < 0 {
		i, *all = len(*all), append(*all, kcm.ServiceStatus{ServiceName: name, State: kcm.ServicePending})
	}
	return &(*all)[i]
}

func (v *visit) save(ctx context.Context) error {
	err := v.SaveStatus(ctx, v.saved, kinds.Copy(v.d))
	if err == nil {
		v.saved = kinds.Copy(v.d)
	}
	return err
}

func set(s *kcm.ServiceStatus, state kcm.ServiceState, because error) {
	if s.State != state {
		s.LastTransition = metav1.Now()
	}
	s.State, s.FailureMessage = state, objects.Line(because)
}

// withdraw uninstalls only what somebody has plainly stopped asking for. A MultiClusterService that is just missing has not.
func (v *visit) withdraw(ctx context.Context, s kcm.ServiceStatus, multis []*kcm.MultiClusterService) (err error) {
	uninstall := s.Source == ""
	if i := slices.IndexFunc(multis, func(m *kcm.MultiClusterService) bool { return m.Name == s.Source }); i >= 0 {
		m := multis[i]
		selected, selectorErr := selects(m, v.cluster.Labels)
		if uninstall = selected || !m.Spec.KeepServicesOnSelectorMismatch; selectorErr != nil && m.DeletionTimestamp == nil {
			return nil
		} else if m.DeletionTimestamp != nil {
			swept, err := v.Swept(ctx, m)
			if uninstall = !swept; err != nil {
				return err
			}
		}
	}
	if uninstall && s.Attempt != "" {
		release, err := v.release(ctx, s.ServiceName, defaultTimeout)
		if err == nil {
			err = release.Uninstall(ctx)
		}
		if err != nil {
			set(v.status(s.ServiceName), kcm.ServiceDeleting, err)
			return nil
		}
	}
	v.d.Status.Services = slices.DeleteFunc(v.d.Status.Services, func(other kcm.ServiceStatus) bool { return other.ServiceName == s.ServiceName })
	return nil
}

// grant puts a service's failure into its status, and returns only that of the manager's own API.
func (v *visit) grant(ctx context.Context, w wish, awaited string) error {
	s := v.status(w.ServiceName)
	s.Source, s.Template = w.source, w.Template
	t, archive, values, err := v.gather(ctx, w)
	var timeout time.Duration
	if err == nil {
		timeout, err = timeoutOf(w.HelmOptions, t.Spec.HelmOptions)
	}
	// A cluster that was restored from a backup may lack the release.
	attempt := fmt.Sprintf("%.8x", sha256.Sum256(slices.Concat(archive, values, []byte(v.cluster.Status.Restored))))
	switch same := attempt == s.Attempt; {
	case s.State == kcm.ServiceDeployed && (same || w.mode == kcm.OneTime):
		return nil
	case err != nil:
		set(s, kcm.ServiceFailed, err)
		return nil
	case w.mode == kcm.DryRun:
		_, err := charts.Render(archive, charts.Release{Name: w.Name, Namespace: w.Namespace, Values: string(values)})
		set(s, kcm.ServicePending, cmp.Or(err, errors.New("the dry run has passed")))
		return nil
	case awaited != "" || !v.cluster.Status.Serves:
		set(s, kcm.ServicePending, errors.New("it waits for "+cmp.Or(awaited, "the cluster")))
		return nil
	case same && s.State == kcm.ServiceFailed && time.Since(s.LastTransition.Time).Abs() < objects.Backoff(3*s.Failures, 6*time.Hour):
		return nil
	case !same:
		s.Failures = 0
	}
	s.Attempt, s.Version = attempt, cmp.Or(t.Spec.Version, t.Status.ChartVersion)
	set(s, kcm.ServiceProvisioning, nil)
	// First, so that it is uninstalled later even if the manager dies now.
	if err := v.save(ctx); err != nil {
		return err
	}
	release, err := v.release(ctx, w.ServiceName, timeout)
	if err == nil {
		err = release.Deploy(ctx, archive, string(values))
	}
	if set(s, kcm.ServiceDeployed, nil); err != nil {
		s.Failures++
		set(s, kcm.ServiceFailed, err)
	}
	return v.save(ctx)
}

func (v *visit) gather(ctx context.Context, w wish) (t *kcm.ServiceTemplate, archive, values []byte, err error) {
	t = &kcm.ServiceTemplate{}
	if err := v.Get(ctx, client.ObjectKey{Namespace: w.home, Name: w.Template}, t); err != nil {
		return nil, nil, nil, fmt.Errorf("%w in the namespace %s", err, w.home)
	} else if !t.Status.Valid {
		return nil, nil, nil, fmt.Errorf("the template %s is not valid: %s", t.Name, cmp.Or(t.Status.ValidationError, "it has not been read yet"))
	}
	constraint, _ := semver.NewConstraint(t.Status.K8sConstraint)
	if running, _ := semver.NewVersion(v.cluster.Status.Version); t.Status.K8sConstraint != "" && constraint != nil && running != nil && !constraint.Check(running) {
		return nil, nil, nil, fmt.Errorf("the template %s is for Kubernetes %s, and the cluster runs %s", t.Name, constraint, running)
	}
	var texts []string
	for _, ref := range w.ValuesFrom {
		content, err := objects.Content(ctx, v, w.home, ref)
		if err != nil {
			return nil, nil, nil, err
		}
		for _, key := range slices.Sorted(maps.Keys(content)) {
			texts = append(texts, string(content[key]))
		}
	}
	if values, err = merge(append(texts, w.Values)); err == nil {
		archive, _, err = v.Service(ctx, t)
	}
	return t, archive, values, err
}

// merge lets the later win.
func merge(texts []string) ([]byte, error) {
	merged, _ := charts.ParseValues("")
	for _, text := range texts {
		values, err := charts.ParseValues(text)
		if err != nil {
			return nil, err
		}
		merged = loader.MergeMaps(merged, values)
	}
	return json.Marshal(merged)
}

func (v *visit) release(ctx context.Context, name kcm.ServiceName, timeout time.Duration) (helm.Release, error) {
	var secret corev1.Secret
	if err := v.Get(ctx, objects.KubeconfigOf(client.ObjectKeyFromObject(v.d)), &secret); err != nil {
		return helm.Release{}, err
	}
	config, err := kube.PlainConfig(secret.Data[objects.KubeconfigKey])
	return helm.Release{Cluster: config, Namespace: name.Namespace, Name: name.Name, Timeout: timeout, Log: v.Log.With("cluster", client.ObjectKeyFromObject(v.d))}, err
}
