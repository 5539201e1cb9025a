package kube

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func taint(key, value string) corev1.Taint {
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}
}

func TestConverge(t *testing.T) {
	node := Marks{
		Labels: map[string]string{"dropped": "x", "drifted": "moved", "theirs": "x"},
		Taints: []corev1.Taint{taint("dropped", "x"), taint("changed", "old"), taint("theirs", "x")},
	}
	was := Marks{
		Labels: map[string]string{"dropped": "x", "drifted": "here"},
		Taints: []corev1.Taint{taint("dropped", "x"), taint("changed", "old"), taint("start-up", "x")},
	}
	want := Marks{
		Labels: map[string]string{"drifted": "here", "added": "x"},
		Taints: []corev1.Taint{taint("changed", "new"), taint("start-up", "x"), taint("added", "x")},
	}
	const expected = "label added=x, label drifted=here, label theirs=x, taint added=x:NoSchedule, taint changed=new:NoSchedule, taint theirs=x:NoSchedule"
	once := node.Converge(was, want)
	for _, marks := range []Marks{once, once.Converge(was, want), once.Converge(want, want)} {
		if got := strings.Join(marks.Lines(), ", "); got != expected {
			t.Fatalf("got %s\nwant %s", got, expected)
		}
	}
}

func TestRenameKeepsOnlyCertificates(t *testing.T) {
	renamed, err := Rename([]byte(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://198.51.100.3:6443", certificate-authority-data: Y2E=, proxy-url: "http://192.0.2.9"}}],
users: [{name: u, user: {client-key-data: a2V5, exec: {command: unwanted}}}]}`), Naming{Cluster: "site", User: "admin", Server: "https://192.0.2.3:6443"})
	if err != nil {
		t.Fatal(err)
	}
	for part, wanted := range map[string]bool{
		"server: https://192.0.2.3:6443": true, "tls-server-name: kubernetes": true, "current-context: site": true, "user: admin": true, "a2V5": true, "Y2E=": true,
		"unwanted": false, "proxy-url": false,
	} {
		if strings.Contains(string(renamed), part) != wanted {
			t.Errorf("whether it has %q should be %t:\n%s", part, wanted, renamed)
		}
	}
}
