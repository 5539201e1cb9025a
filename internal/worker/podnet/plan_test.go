package podnet

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPeers(t *testing.T) {
	node := func(name, segment, pods string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{SegmentAnnotation: segment}}, Spec: corev1.NodeSpec{PodCIDR: pods}}
	}
	const pods = "10.244.2.0/24"
	for _, tt := range []struct{ name, segment, pods, want string }{
		{"same segment", "192.0.2.200/24", pods, "[{192.0.2.200 10.244.2.0/24 true}]"},
		{"another segment", "198.51.100.2/24", pods, "[{198.51.100.2 10.244.2.0/24 false}]"},
		{"only we see a shared segment", "192.0.2.200/25", pods, "[{192.0.2.200 10.244.2.0/24 false}]"},
		{"only it sees a shared segment", "192.0.3.2/16", pods, "[{192.0.3.2 10.244.2.0/24 false}]"},
		{"no address yet", "", pods, "[]"},
		{"no range yet", "192.0.2.2/24", "", "[]"},
		{"our address", "192.0.2.1/24", pods, "[]"},
		{"our range", "192.0.2.2/24", "10.244.1.0/24", "[]"},
		{"a range outside the cluster's", "192.0.2.2/24", "0.0.0.0/0", "[]"},
		{"loopback", "127.0.0.1/8", pods, "[]"},
		{"IPv6", "2001:db8::2/64", pods, "[]"},
	} {
		// Our own Node may still show an earlier address.
		nodes := []*corev1.Node{node("w1", "192.0.2.9/24", "10.244.1.0/24"), node("w2", tt.segment, tt.pods)}
		if got := fmt.Sprint(Peers("w1", netip.MustParsePrefix("192.0.2.1/24"), nodes, netip.MustParsePrefix("10.244.0.0/16"))); got != tt.want {
			t.Errorf("%s: %s, want %s", tt.name, got, tt.want)
		}
	}
}
