package loadbalancer

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestWhatANodeCanServe(t *testing.T) {
	type slice = discoveryv1.EndpointSlice
	local := func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal }
	services := inOrder(service(has("192.0.2.20"), local), service(has("192.0.2.21")), service(has("192.0.2.22"), otherClass), service(has("192.0.2.23"), unmarked))
	const both, clusterOnly = "[192.0.2.20 192.0.2.21]", "[192.0.2.21]"
	for name, c := range map[string]struct {
		change func(*corev1.Node, *slice)
		want   string
	}{
		"a ready endpoint":  {func(*corev1.Node, *slice) {}, both},
		"one not ready":     {func(_ *corev1.Node, s *slice) { s.Endpoints[0].Conditions.Ready = new(false) }, clusterOnly},
		"one elsewhere":     {func(n *corev1.Node, _ *slice) { n.Name = "w2" }, clusterOnly},
		"another namespace": {func(_ *corev1.Node, s *slice) { s.Namespace = "other" }, clusterOnly},
		"another family":    {func(_ *corev1.Node, s *slice) { s.AddressType = discoveryv1.AddressTypeIPv6 }, clusterOnly},
		"an excluded node":  {func(n *corev1.Node, _ *slice) { n.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""} }, "[]"},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w1"}}
		endpoints := &slice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "a"}},
			AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{NodeName: new("w1")}},
		}
		c.change(node, endpoints)
		if got := fmt.Sprint(servable(node, services, []*slice{endpoints})); got != c.want {
			t.Errorf("with %s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAnAddressGoesToTheInterfaceOnItsSegment(t *testing.T) {
	var network address.Network
	for i, card := range [][2]string{{"eth0", "192.0.2.11/24"}, {"eth1", "198.51.100.21/24"}, {"docker0", "203.0.113.1/24"}, {"kube-ipvs0", "192.0.2.20/32"}, {"eth2", "10.0.2.15/24"}} {
		network.Addresses = append(network.Addresses, address.Local{Interface: card[0], Prefix: netip.MustParsePrefix(card[1]), Index: i, Up: true})
	}
	pool := v1beta1.LoadBalancer{Addresses: []string{"192.0.2.20", "198.51.100.0/24", "203.0.113.20"}}.Pool()
	var addresses []netip.Addr
	for _, text := range []string{"192.0.2.20", "192.0.2.99", "198.51.100.20", "198.51.100.21", "198.51.100.255", "203.0.113.20"} {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	placed, err := Place(addresses, network, pool)
	hosttest.WantError(t, err, "198.51.100.21, which a Service has, is on this host's eth1")
	if got := fmt.Sprint(placed, " ", Segments(network, pool)); got != "map[0:[192.0.2.20] 1:[198.51.100.20]] 192.0.2.0/24,198.51.100.21/24" {
		t.Fatal(got)
	}
}
