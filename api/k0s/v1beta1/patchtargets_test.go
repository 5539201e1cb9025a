package v1beta1

import "testing"

func patchOf(target string) string {
	return "patches: [{target: {" + target + "}, patch: {type: JSON, content: '[]'}}]"
}

func TestPatchOfAMissingObjectGetsANotice(t *testing.T) {
	wantFindings(t, false, []rule{
		{"metricsServer: {" + patchOf("kind: Deployment, name: metrics-server") + "}", "target", "APIService v1beta1.metrics.k8s.io"},
		{"metricsServer: {" + patchOf("kind: Service, name: metrics-server, namespace: default") + "}", "target", "Service kube-system/metrics-server"},
		{"network: {coreDNS: {" + patchOf("kind: Deployment, name: coredns") + "}}", "target", "ConfigMap kube-system/coredns"},
	})
	spec := "spec: {metricsServer: {" + patchOf("kind: Service, name: metrics-server") +
		"}, network: {coreDNS: {" + patchOf("kind: ConfigMap, name: coredns, namespace: kube-system") + "}}}"
	if _, findings, err := Parse("k0s.yaml", []byte(spec)); err != nil || len(findings) > 0 {
		t.Errorf("patches of objects that exist got %v, %v", findings, err)
	}
}
