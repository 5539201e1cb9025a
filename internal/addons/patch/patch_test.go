package patch

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

func service() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a", Labels: map[string]string{"old": "1"}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "dns", Port: 53}}},
	}
}

func of(kind v1beta1.PatchType, content string) v1beta1.Patch {
	return v1beta1.Patch{Target: v1beta1.PatchTarget{Kind: "Service", Name: "a"}, Patch: v1beta1.PatchBody{Type: kind, Content: content}}
}

func aimedAt(target v1beta1.PatchTarget) v1beta1.Patch {
	return v1beta1.Patch{Target: target, Patch: v1beta1.PatchBody{Type: v1beta1.PatchMerge, Content: "metadata: {labels: null}"}}
}

func TestApply(t *testing.T) {
	web := corev1.ServicePort{Name: "web", Port: 80}
	const webPort = "spec: {ports: [{name: web, port: 80}]}"
	for name, c := range map[string]struct {
		patches []v1beta1.Patch
		want    func(*corev1.Service)
	}{
		"JSON with tabs": {[]v1beta1.Patch{of(v1beta1.PatchJSON, "[\n\t{\"op\": \"remove\", \"path\": \"/metadata/labels\"}]")}, func(s *corev1.Service) { s.Labels = nil }},
		"JSON as YAML":   {[]v1beta1.Patch{of(v1beta1.PatchJSON, "- {op: replace, path: /spec/ports/0/port, value: 54}")}, func(s *corev1.Service) { s.Spec.Ports[0].Port = 54 }},
		"merge":          {[]v1beta1.Patch{of(v1beta1.PatchMerge, webPort)}, func(s *corev1.Service) { s.Spec.Ports[0] = web }},
		"strategic": {[]v1beta1.Patch{of(v1beta1.PatchStrategicMerge, webPort)},
			func(s *corev1.Service) { s.Spec.Ports = []corev1.ServicePort{web, s.Spec.Ports[0]} }},
		"in order": {[]v1beta1.Patch{of(v1beta1.PatchMerge, "metadata: {labels: {old: '2'}}"), of(v1beta1.PatchMerge, "metadata: {labels: {old: '3'}}")},
			func(s *corev1.Service) { s.Labels["old"] = "3" }},
		"with its namespace": {[]v1beta1.Patch{aimedAt(v1beta1.PatchTarget{Kind: "Service", Name: "a", Namespace: "ns"})}, func(s *corev1.Service) { s.Labels = nil }},
		"for others": {[]v1beta1.Patch{
			aimedAt(v1beta1.PatchTarget{Kind: "Service", Name: "a", Namespace: "other"}),
			aimedAt(v1beta1.PatchTarget{Kind: "Service", Name: "b"}), aimedAt(v1beta1.PatchTarget{Kind: "Pod", Name: "a"}),
		}, func(*corev1.Service) {}},
	} {
		got, want := service(), service()
		c.want(want)
		if err := Apply(got, "Service", "ns", "a", c.patches); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, want)
		}
	}
}

func TestListsOfAnApplyConfigurationMerge(t *testing.T) {
	s := corev1apply.Service("a", "ns").WithSpec(corev1apply.ServiceSpec().WithPorts(corev1apply.ServicePort().WithPort(53)))
	if err := Apply(s, "Service", "ns", "a", []v1beta1.Patch{of(v1beta1.PatchStrategicMerge, "spec: {ports: [{port: 80}]}")}); err != nil || len(s.Spec.Ports) != 2 {
		t.Errorf("got %d ports, %v; want 2", len(s.Spec.Ports), err)
	}
}

func TestBadPatchChangesNothing(t *testing.T) {
	for want, bad := range map[string]v1beta1.Patch{
		`unknown field "prots"`:  of(v1beta1.PatchMerge, "spec: {prots: []}"),
		"cannot unmarshal":       of(v1beta1.PatchStrategicMerge, "metadata: {labels: {a: 1}}"),
		"name and namespace":     of(v1beta1.PatchMerge, "metadata: {name: b}"),
		"set the type to JSON":   of(v1beta1.PatchMerge, "[]"),
		"a list of operations, ": of(v1beta1.PatchJSON, "spec: {}"),
		"/spec/nothing":          of(v1beta1.PatchJSON, "[{op: replace, path: /spec/nothing, value: 1}]"),
		"no patch type":          of("Diff", "{}"),
	} {
		got := service()
		err := Apply(got, "Service", "ns", "a", []v1beta1.Patch{of(v1beta1.PatchMerge, "metadata: {labels: null}"), bad})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "patches[1]") || !reflect.DeepEqual(got, service()) {
			t.Errorf("got %v, %v; want no change, and an error with %q", got, err, want)
		}
	}
}
