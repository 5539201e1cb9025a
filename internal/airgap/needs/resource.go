package needs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/addons/helm"
)

func isChartResource(m manifest) bool {
	return m.GetKind() == v1beta1.Kind && m.GroupVersionKind().Group == v1beta1.Resource.Group
}

// addChartResource looks for the repository's Secret beside the object, and in the user's manifests.
func (s *search) addChartResource(ctx context.Context, m manifest, beside []manifest) {
	var chart v1beta1.Chart
	var source charts.Source
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(m.Object, &chart)
	if chart.Namespace = cmp.Or(chart.Namespace, v1beta1.Namespace); err == nil {
		source, err = helm.SourceOf(s.Config.Spec.Extensions.Helm, chart, func(namespace, name string) (*corev1.Secret, error) {
			return findSecret(slices.Concat(beside, s.manifests), namespace, name)
		})
	}
	if err == nil && source.Form() == k0s.ChartInRepository && source.Repository.URL == "" {
		err = errors.New("its repository's url is not known; write it in spec.repository, or put its Secret among the manifests")
	}
	if err != nil {
		s.problems = append(s.problems, fmt.Errorf("%s: %w", m, err))
		return
	}
	release := charts.Release{Name: chart.ReleaseName(), Namespace: chart.ReleaseNamespace(), Values: chart.Spec.Values}
	s.addRelease(ctx, source, release, k0s.PullPolicy(chart.Annotations[v1beta1.PullPolicyAnnotation]))
}

// findSecret returns an empty one if there is none, as a login is often made by other means, and a kit needs none.
func findSecret(manifests []manifest, namespace, name string) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	for _, m := range manifests {
		if m.GetKind() != "Secret" || m.GetName() != name || cmp.Or(m.GetNamespace(), namespace) != namespace {
			continue
		}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(m.Object, secret) != nil {
			return nil, fmt.Errorf("%s is not valid; its data must be base64, and its stringData text", m)
		}
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		for key, value := range secret.StringData {
			secret.Data[key] = []byte(value)
		}
		break
	}
	return secret, nil
}
