package controlplane

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/addons/helm"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// startCharts tells the other controllers which charts this one's config has, and returns the leader's duty.
func (p *Plane) startCharts(g *supervise.Group, records *kubewatch.Cache[*corev1.ConfigMap]) func(*supervise.Group) {
	keeper := &helm.Keeper{
		Controller: p.Name(), Config: p.spec.Extensions.Helm, PullPolicy: p.spec.Images.DefaultPullPolicy, HelmHome: p.Paths.HelmHome(),
		Client: p.client, Objects: p.objects, API: p.credential("admin").REST(), Records: records,
	}
	if p.DynamicConfig {
		keeper.Confirm = p.hasNewestCharts
	} else {
		keeper.NoConfigFile = p.Config.NoFile
	}
	// Even with Helm off, as a leader that has it on would wait for this one's word.
	keeper.Start(g)
	if p.Disabled.Has(component.Helm) {
		return func(*supervise.Group) {}
	}
	return keeper.Lead
}

// hasNewestCharts reports whether this controller runs with the charts of the ClusterConfig object.
// An object that is missing or wrong is reported by its follower.
func (p *Plane) hasNewestCharts(ctx context.Context) (bool, error) {
	object, err := p.objects.Resource(clusterconfig.Resource).Namespace(clusterconfig.Namespace).Get(ctx, clusterconfig.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	newest, _, err := clusterconfig.Read(object, p.Config.Spec)
	return err == nil && helm.SameCharts(newest, p.spec), nil
}
