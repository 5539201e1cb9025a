package metricsserver

import (
	"slices"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

func declaredWith(target v1beta1.PatchTarget, content string) []declaration {
	patches := []v1beta1.Patch{{Target: target, Patch: v1beta1.PatchBody{Type: v1beta1.PatchStrategicMerge, Content: content}}}
	return slices.Concat(access(patches), registration(nil, patches))
}

func TestEachTargetThatValidationKnowsIsPatched(t *testing.T) {
	for _, target := range v1beta1.MetricsServerObjects() {
		var patched []v1beta1.PatchTarget
		for _, d := range declaredWith(target, "metadata: {labels: {site: a}}") {
			hosttest.Must(t, d.err)
			if d.content.GetLabels()["site"] == "a" {
				patched = append(patched, v1beta1.PatchTarget{Kind: d.kind, Name: d.name, Namespace: d.namespace})
			}
		}
		if !slices.Equal(patched, []v1beta1.PatchTarget{target}) {
			t.Errorf("a patch of %v changed %v", target, patched)
		}
	}
}

func TestBadPatchIsNamed(t *testing.T) {
	target := v1beta1.PatchTarget{Kind: serverRole.kind, Name: serverRole.name}
	hosttest.WantError(t, declaredWith(target, "rulez: []")[0].err, "spec.metricsServer.patches[0]", "rulez")
	hosttest.WantError(t, declaredWith(target, "metadata: {labels: null}")[0].err, managedByLabel)
}
