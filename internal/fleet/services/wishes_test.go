package services

import (
	"fmt"
	"testing"

	"sigs.k8s.io/yaml"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestWhoseWishCounts(t *testing.T) {
	var d kcm.ClusterDeployment
	var multis []*kcm.MultiClusterService
	hosttest.Must(t, yaml.UnmarshalStrict([]byte("spec: {serviceSpec: {reload: true, services: [{name: a}, {name: b, helmOptions: {timeout: 1m, wait: false}}, {name: c, disable: true}]}}"), &d))
	hosttest.Must(t, yaml.UnmarshalStrict([]byte(`
- {metadata: {name: equal}, spec: {clusterSelector: &edge {matchLabels: {tier: edge}}, dependsOn: [higher], serviceSpec: {services: [{name: a, namespace: default}, {name: d}]}}}
- {metadata: {name: higher}, spec: {clusterSelector: *edge, serviceSpec: {priority: 101, services: [{name: b}]}}}
- {metadata: {name: none}, spec: {serviceSpec: {services: [{name: e}]}}}
- {metadata: {name: other}, spec: {clusterSelector: {matchLabels: {tier: core}}, serviceSpec: {services: [{name: f}]}}}`), &multis))
	all, got := wishes(&d, map[string]string{"tier": "edge"}, multis), ""
	for _, w := range all {
		got += fmt.Sprintf("%s:%s:%s,", w.Name, w.source, w.awaits(all, nil))
	}
	if want := "a::,b:higher:,d:equal:the MultiClusterService higher,"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	_, err := timeoutOf([]byte(`{"timeout": "5"}`))
	hosttest.WantError(t, err, "write it like 10m")
	timeout, err := timeoutOf(nil, d.Spec.ServiceSpec.Services[1].HelmOptions)
	hosttest.Must(t, err)
	hosttest.WantText(t, fmt.Sprint(Notices(d.Spec.ServiceSpec), timeout),
		"[spec.serviceSpec.reload has no effect spec.serviceSpec.services[1].helmOptions.wait has no effect] 1m0s")
}
