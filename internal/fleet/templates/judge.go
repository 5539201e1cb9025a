package templates

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/fleet/objects"
)

// InfrastructurePrefix and a provider's name make what templates call it.
const InfrastructurePrefix = "infrastructure-"

var ownProviders = []string{"infrastructure-proxmox", "infrastructure-ssh", "control-plane-atoll", "control-plane-k3s", "bootstrap-atoll", "bootstrap-k3s"}

// Judge keeps the status of all templates and chains.
type Judge struct {
	Library
	// Own is the manager's cluster, on which providers are installed.
	Own *rest.Config
}

// Start adds its controllers.
func (j Judge) Start(m manager.Manager) error {
	return errors.Join(
		j.Controller(m, "cluster-templates", 2).For(&kcm.ClusterTemplate{}).Watches(&kcm.ProviderTemplate{}, objects.ToAll[kcm.ClusterTemplate](j.API)).Complete(j.Every(j.clusterTemplate)),
		j.Controller(m, "service-templates", 2).For(&kcm.ServiceTemplate{}).Complete(j.Every(j.serviceTemplate)),
		j.Controller(m, "provider-templates", 1).For(&kcm.ProviderTemplate{}).Complete(j.Every(j.providerTemplate)),
		j.Controller(m, "template-chains", 1).For(&kcm.ClusterTemplateChain{}).Complete(j.Every(j.chain)),
	)
}

// Providers lists those that can be used now.
func Providers(ctx context.Context, from client.Reader) ([]string, error) {
	installed, err := objects.List[kcm.ProviderTemplate](ctx, from)
	all := slices.Clone(ownProviders)
	for _, t := range installed {
		if t.Status.Valid {
			all = append(all, t.Status.Providers...)
		}
	}
	return all, err
}

// describe fills a status in from a chart, and publishes the chart's schema.
func (j Judge) describe(ctx context.Context, template client.Object, short string, archive []byte, status *kcm.TemplateStatus) error {
	chart, err := charts.Load(archive)
	if err != nil {
		return err
	}
	about := chart.Metadata
	status.Description, status.ChartVersion = about.Description, about.Version
	status.K8sVersion, status.K8sConstraint = about.Annotations[kcm.K8sVersionAnnotation], about.Annotations[kcm.ConstraintAnnotation]
	status.Providers = strings.FieldsFunc(about.Annotations[kcm.ProvidersAnnotation], func(r rune) bool { return r == ',' || r == ' ' })
	if status.Config = nil; len(chart.Values) > 0 {
		status.Config, err = json.Marshal(chart.Values)
	}
	if err != nil || len(chart.Schema) == 0 {
		return err
	}
	status.SchemaConfigMapName = "schema-" + short + "-" + template.GetName()
	published := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(template.GetNamespace(), kcm.SystemNamespace), Name: status.SchemaConfigMapName}}
	_, err = controllerutil.CreateOrUpdate(ctx, j, published, func() error {
		if published.UID != "" && published.Labels[kcm.ManagedLabel] != "true" {
			return fmt.Errorf("the ConfigMap %s is somebody else's; give the template another name", published.Name)
		}
		published.Labels, published.Data = map[string]string{kcm.ManagedLabel: "true"}, map[string]string{"schema": string(chart.Schema)}
		return controllerutil.SetOwnerReference(template, published, j.Scheme())
	})
	return err
}

func validity(verdict error) kcm.Validity {
	return kcm.Validity{Valid: verdict == nil, ValidationError: objects.Line(verdict)}
}

// soonUnless has what is invalid looked at again soon, as the things that it refers to are not watched.
func (j Judge) soonUnless(valid bool) time.Duration {
	if valid {
		return 0
	}
	return min(j.Period, 10*time.Second)
}

func (j Judge) clusterTemplate(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	t := &kcm.ClusterTemplate{}
	if err := j.Get(ctx, key, t); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	known, err := Providers(ctx, j)
	if err != nil {
		return 0, err
	}
	before, status := kinds.Copy(t), &t.Status
	archive, digest, verdict := j.Chart(ctx, t.Namespace, t.Spec.Helm, status.ChartDigest)
	if verdict == nil {
		verdict = j.describe(ctx, t, "ct", archive, status)
	}
	if status.K8sVersion = cmp.Or(t.Spec.K8sVersion, status.K8sVersion); len(t.Spec.Providers) > 0 {
		status.Providers = t.Spec.Providers
	}
	if lacking := slices.DeleteFunc(slices.Clone(status.Providers), func(p string) bool { return slices.Contains(known, p) }); verdict == nil && len(lacking) > 0 {
		verdict = fmt.Errorf("it needs the providers %q, and there are %q; those of Cluster API do not run here, and a ProviderTemplate adds one of atoll's kind", lacking, known)
	}
	status.Validity, status.ChartDigest, status.ObservedGeneration = validity(verdict), digest, t.Generation
	return j.soonUnless(status.Valid), j.SaveStatus(ctx, before, t)
}

func (j Judge) serviceTemplate(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	t := &kcm.ServiceTemplate{}
	if err := j.Get(ctx, key, t); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	before, status := kinds.Copy(t), &t.Status
	archive, digest, verdict := j.Service(ctx, t)
	if verdict == nil {
		verdict = j.describe(ctx, t, "st", archive, status)
	}
	if status.K8sConstraint = cmp.Or(t.Spec.K8sConstraint, status.K8sConstraint); verdict == nil && status.K8sConstraint != "" {
		_, verdict = semver.NewConstraint(status.K8sConstraint)
	}
	status.Notices = OptionNotices("spec.", t.Spec.HelmOptions)
	status.Validity, status.ChartDigest, status.ObservedGeneration = validity(verdict), digest, t.Generation
	return j.soonUnless(status.Valid), j.SaveStatus(ctx, before, t)
}

// OptionNotices names the helmOptions under a path that take no effect.
func OptionNotices(path string, helmOptions json.RawMessage) (notices []string) {
	var options map[string]json.RawMessage
	_ = json.Unmarshal(helmOptions, &options) // It is an object, or nothing.
	delete(options, "timeout")
	for _, name := range slices.Sorted(maps.Keys(options)) {
		notices = append(notices, path+"helmOptions."+name+" has no effect")
	}
	return notices
}

func (j Judge) chain(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	chain := &kcm.ClusterTemplateChain{}
	if err := j.Get(ctx, key, chain); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	var verdict error
	for _, link := range chain.Spec.SupportedTemplates {
		for _, next := range link.AvailableUpgrades {
			if !slices.ContainsFunc(chain.Spec.SupportedTemplates, func(t kcm.SupportedTemplate) bool { return t.Name == next.Name }) {
				verdict = errors.Join(verdict, fmt.Errorf("%s follows %s, and supportedTemplates lacks it", next.Name, link.Name))
			}
		}
	}
	before := kinds.Copy(chain)
	chain.Status = validity(verdict)
	return objects.Never, j.SaveStatus(ctx, before, chain)
}

// Upgrades lists the templates that may follow one. If no chain of the namespace has it, any may.
func Upgrades(ctx context.Context, from client.Reader, namespace, template string) (names []string, bound bool, err error) {
	chains, err := objects.List[kcm.ClusterTemplateChain](ctx, from, client.InNamespace(namespace))
	for _, chain := range chains {
		for _, link := range chain.Spec.SupportedTemplates {
			if link.Name != template {
				continue
			}
			bound = true
			for _, next := range link.AvailableUpgrades {
				if chain.Status.Valid {
					names = append(names, next.Name)
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), bound, err
}
