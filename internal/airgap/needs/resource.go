package needs

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/internal/addons/charts"
)

func isChartResource(m manifest) bool {
	return m.GetKind() == "Chart" && m.GroupVersionKind().Group == "helm.k0sproject.io"
}

func (s *search) addChartResource(ctx context.Context, m manifest) {
	var resource struct {
		Spec struct {
			ChartName   string `json:"chartName"`
			ReleaseName string `json:"releaseName"`
			Version     string `json:"version"`
			Namespace   string `json:"namespace"`
			Values      string `json:"values"`
			Repository  struct {
				URL string `json:"url"`
			} `json:"repository"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(m.Object, &resource); err != nil {
		s.problems = append(s.problems, fmt.Errorf("%s: %w", m, err))
		return
	}
	spec := resource.Spec
	s.addRelease(ctx, charts.Source{Chart: spec.ChartName, Version: spec.Version, Repository: charts.Repository{URL: spec.Repository.URL}},
		charts.Release{Name: cmp.Or(spec.ReleaseName, m.GetName()), Namespace: spec.Namespace, Values: spec.Values}, "")
}
