package kubewatch

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPodRanges(t *testing.T) {
	node := func(name string, created int64, pods string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0)}, Spec: corev1.NodeSpec{PodCIDR: pods}}
	}
	const onlyOld = "map[old:10.244.1.0/24]"
	for _, tt := range []struct {
		name  string
		other *corev1.Node
		want  string
	}{
		{"a range of its own", node("new", 2, "10.244.2.7/24"), "map[new:10.244.2.0/24 old:10.244.1.0/24]"},
		{"no range yet", node("new", 2, ""), onlyOld},
		{"outside the cluster's", node("new", 2, "192.0.2.0/24"), onlyOld},
		{"IPv6", node("new", 2, "fd00::/64"), onlyOld},
		{"wider than the cluster's, even if older", node("older", 0, "10.244.0.0/15"), onlyOld},
		{"inside an older node's", node("new", 2, "10.244.1.128/25"), onlyOld},
		{"around an older node's", node("new", 2, "10.244.0.0/17"), onlyOld},
		{"as old, with a later name", node("twin", 1, "10.244.1.0/24"), onlyOld},
	} {
		nodes := []*corev1.Node{tt.other, node("old", 1, "10.244.1.0/24")}
		if got := fmt.Sprint(PodRanges(nodes, netip.MustParsePrefix("10.244.0.0/16"))); got != tt.want {
			t.Errorf("%s: %s", tt.name, got)
		}
	}
}
