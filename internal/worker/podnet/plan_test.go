package podnet

import (
	"fmt"
	"net/netip"
	"strings"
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
		{"same segment", "192.0.2.200/24", pods, "10.244.2.0/24 via 192.0.2.200"},
		{"another segment", "198.51.100.2/24", pods, "10.244.2.0/24 tunnelled to 198.51.100.2"},
		{"only we see a shared segment", "192.0.2.200/25", pods, "10.244.2.0/24 tunnelled to 192.0.2.200"},
		{"only it sees a shared segment", "192.0.3.2/16", pods, "10.244.2.0/24 tunnelled to 192.0.3.2"},
		{"no address yet", "", pods, ""},
		{"no range yet", "192.0.2.2/24", "", ""},
		{"our address", "192.0.2.1/24", pods, ""},
		{"our range", "192.0.2.2/24", "10.244.1.0/24", ""},
		{"a range outside the cluster's", "192.0.2.2/24", "0.0.0.0/0", ""},
		{"loopback", "127.0.0.1/8", pods, ""},
		{"IPv6", "2001:db8::2/64", pods, ""},
	} {
		// Our own Node may still show an earlier address.
		nodes := []*corev1.Node{node("w1", "192.0.2.9/24", "10.244.1.0/24"), node("w2", tt.segment, tt.pods)}
		if got := paths(Peers("w1", prefixes("192.0.2.1/24"), nodes, prefixes("10.244.0.0/16"))); got != tt.want {
			t.Errorf("%s: %s, want %s", tt.name, got, tt.want)
		}
	}
}

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func paths(peers []Peer) string {
	var list []string
	for _, peer := range peers {
		if peer.Gateway.IsValid() {
			list = append(list, fmt.Sprint(peer.Pods, " via ", peer.Gateway))
		} else {
			list = append(list, fmt.Sprint(peer.Pods, " tunnelled to ", peer.Address))
		}
	}
	return strings.Join(list, ", ")
}

func TestEachFamilyTakesItsOwnPath(t *testing.T) {
	const first, tunnelled = "10.244.2.0/24 via 192.0.2.2, ", "fd00::800/117 tunnelled to 192.0.2.2"
	both := prefixes("192.0.2.1/24", "2001:db8::1/64")
	for _, tt := range []struct {
		name, theirs string
		own          []netip.Prefix
		want         string
	}{
		{"one segment", "2001:db8::2/64", both, "fd00::800/117 via 2001:db8::2"},
		{"another segment", "2001:db8:1::2/64", both, tunnelled},
		{"it has no second address", "", both, tunnelled},
		{"we have none", "2001:db8::2/64", both[:1], tunnelled},
		{"it claims ours", "2001:db8::1/64", both, tunnelled},
		{"the wrong family", "192.0.2.3/24", both, tunnelled},
	} {
		peer := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "w2", Annotations: map[string]string{SegmentAnnotation: "192.0.2.2/24", SecondSegmentAnnotation: tt.theirs}},
			Spec:       corev1.NodeSpec{PodCIDR: "10.244.2.0/24", PodCIDRs: []string{"10.244.2.0/24", "fd00::800/117"}},
		}
		if got := paths(Peers("w1", tt.own, []*corev1.Node{peer}, prefixes("10.244.0.0/16", "fd00::/108"))); got != first+tt.want {
			t.Errorf("%s: %s, want %s", tt.name, got, first+tt.want)
		}
	}
}

func TestHardwareAddressesFollowTheRange(t *testing.T) {
	// Nodes of every version must agree on this one.
	if got := mac(netip.MustParseAddr("10.244.2.0")).String(); got != "02:a7:0a:f4:02:00" {
		t.Errorf("got %s", got)
	}
	seen := map[string]bool{}
	for _, addr := range []string{"fd00::", "fd00::800", "fd00::1000", "fd00:0:0:1::", "fd00:0:0:2::", "fd00:0:0:ff00::"} {
		if hardware := mac(netip.MustParseAddr(addr)).String(); seen[hardware] {
			t.Errorf("%s has the hardware address %s too", addr, hardware)
		} else {
			seen[hardware] = true
		}
	}
}
