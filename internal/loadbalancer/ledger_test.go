package loadbalancer

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/objectevent"
)

type change func(*corev1.Service)

func service(changes ...change) *corev1.Service {
	s := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}}}
	s.Namespace, s.Name = "web", "a"
	for _, change := range changes {
		change(s)
	}
	return s
}

// inOrder names the Services a, b and so on, each younger than the last.
func inOrder(services ...*corev1.Service) []*corev1.Service {
	for i, s := range services {
		s.Name, s.CreationTimestamp = string(rune('a'+i)), metav1.NewTime(time.Unix(int64(i+1), 0))
	}
	return services
}

func has(addr string) change {
	return func(s *corev1.Service) {
		verdict{addresses: append(addressesOf(s), netip.MustParseAddr(addr))}.record(&s.Status)
	}
}

func wishes(addr string) change { return func(s *corev1.Service) { s.Spec.LoadBalancerIP = addr } }

func dual(policy corev1.IPFamilyPolicy) change {
	return func(s *corev1.Service) {
		s.Spec.IPFamilies, s.Spec.IPFamilyPolicy = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}, &policy
	}
}

func unmarked(s *corev1.Service)   { s.Status.Conditions = nil }
func otherClass(s *corev1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") }

// ledgerOf has the API at .10, a node that is pinned to .11 and says that it has .12 and .13 too, and a controller at .14 and .15.
func ledgerOf(pool string) ledger {
	spec := v1beta1.ClusterSpec{API: v1beta1.API{Address: "192.0.2.10"}}
	spec.Network.LoadBalancer.Addresses = strings.Fields(pool)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "w1", Annotations: map[string]string{SegmentsAnnotation: "192.0.2.12/24,junk,2001:db8::/64,203.0.113.7/32"}},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "192.0.2.13"}}},
	}
	return newLedger(spec, []*corev1.Node{node}, identity.Records{
		Pins:        []identity.Pin{{Name: "w1", Address: netip.MustParseAddr("192.0.2.11")}},
		Controllers: []identity.Controller{{Name: "c2", Address: "192.0.2.14", Hosts: []string{"c2", "192.0.2.15"}}},
	})
}

func TestDecide(t *testing.T) {
	const two = "192.0.2.20-192.0.2.21"
	for _, c := range []struct {
		name, pool string
		services   []*corev1.Service
		// want has one entry for each verdict: its addresses, and how its lack begins.
		want []string
	}{
		{"the older first", two, inOrder(service(), service(), service()), []string{"[192.0.2.20] <nil>", "[192.0.2.21] <nil>", "[] the pool's IPv4 addresses are used up"}},
		{"what is given stays", two, inOrder(service(), service(has("192.0.2.20"))), []string{"[192.0.2.21] <nil>", "[192.0.2.20] <nil>"}},
		{"no host's address", "192.0.2.10-192.0.2.16", inOrder(service()), []string{"[192.0.2.16] <nil>"}},
		{"no network or broadcast", "192.0.2.0 192.0.2.254/31", inOrder(service(), service()), []string{"[192.0.2.254] <nil>", "[] the pool's"}},
		{"a node's word takes nothing away", "192.0.2.12/31", inOrder(service(has("192.0.2.12")), service(has("192.0.2.13"))), []string{"[192.0.2.12] <nil>", "[192.0.2.13] <nil>"}},
		{"a pin does", "192.0.2.11 192.0.2.20", inOrder(service(has("192.0.2.11"))), []string{"[192.0.2.20] <nil>"}},
		{"the pool has moved", two, inOrder(service(has("192.0.2.99"))), []string{"[192.0.2.20] <nil>"}},
		{"a double goes to the older", two, inOrder(service(has("192.0.2.21")), service(has("192.0.2.21"))), []string{"[192.0.2.21] <nil>", "[192.0.2.20] <nil>"}},
		{"off every segment", "198.51.100.0/24 203.0.113.7", inOrder(service()), []string{"[] no node is on the segment"}},
		{"kept while its nodes are away", "198.51.100.0/24", inOrder(service(has("198.51.100.5"))), []string{"[198.51.100.5] <nil>"}},

		{"a wish goes first", two, inOrder(service(), service(wishes("192.0.2.20"))), []string{"[192.0.2.21] <nil>", "[192.0.2.20] <nil>"}},
		{"a wish twice", two, inOrder(service(wishes("192.0.2.20")), service(wishes("192.0.2.20"))), []string{"[192.0.2.20] <nil>", "[] loadBalancerIP 192.0.2.20 belongs to the Service web/a"}},
		{"a wish outside", two, inOrder(service(wishes("192.0.2.99"), has("192.0.2.20"))), []string{"[192.0.2.20] loadBalancerIP 192.0.2.99 is not in"}},
		{"a wish for a node's", "192.0.2.0/24", inOrder(service(wishes("192.0.2.11"))), []string{"[] loadBalancerIP 192.0.2.11 is the address of the node w1"}},
		{"a wish for the broadcast", "192.0.2.0/24", inOrder(service(wishes("192.0.2.255"))), []string{"[] loadBalancerIP 192.0.2.255 is no host address"}},
		{"a wish misspelt", two, inOrder(service(wishes("192.0.2.x")), service(wishes("2001:db8::5"))), []string{`[] loadBalancerIP "192.0.2.x" is no`, `[] loadBalancerIP "2001:db8::5" is no`}},
		{"what is given up waits", two, inOrder(service(has("192.0.2.20"), wishes("192.0.2.21")), service()), []string{"[192.0.2.21] <nil>", "[] the pool's"}},

		{"another class", two, inOrder(service(otherClass, has("192.0.2.20"), unmarked), service()), []string{"[192.0.2.21] <nil>"}},
		{"our class", two, inOrder(service(func(s *corev1.Service) { s.Spec.LoadBalancerClass = new(Class) })), []string{"[192.0.2.20] <nil>"}},
		{"an external IP", two, inOrder(service(func(s *corev1.Service) { s.Spec.ExternalIPs = []string{"192.0.2.20"} })), []string{"[192.0.2.21] <nil>"}},
		{"another balancer's", two, inOrder(service(has("192.0.2.99"), unmarked), service(has("192.0.2.21"), unmarked)), []string{"[] it has an address from another", "[192.0.2.21] <nil>"}},

		{"both families", two + " 2001:db8::/32", inOrder(service(dual(corev1.IPFamilyPolicyRequireDualStack))), []string{"[2001:db8::1 192.0.2.20] <nil>"}},
		{"a family is missing", two, inOrder(service(dual(corev1.IPFamilyPolicyPreferDualStack)), service(dual(corev1.IPFamilyPolicyRequireDualStack))), []string{"[192.0.2.20] <nil>", "[192.0.2.21] the pool has no IPv6"}},
		{"a family is dropped", two + " 2001:db8::/64", inOrder(service(has("192.0.2.21"), has("2001:db8::5"))), []string{"[192.0.2.21] <nil>"}},
	} {
		verdicts := ledgerOf(c.pool).decide(c.services)
		if len(verdicts) != len(c.want) {
			t.Errorf("%s: got %d verdicts", c.name, len(verdicts))
			continue
		}
		for i, v := range verdicts {
			if got := fmt.Sprint(v.addresses, " ", v.lack); !strings.HasPrefix(got, c.want[i]) {
				t.Errorf("%s: %s gets %q, want %q", c.name, v.service.Name, got, c.want[i])
			}
		}
	}
}

func allocatorOf(services ...*corev1.Service) (Allocator, *fake.Clientset) {
	client := fake.NewClientset()
	for _, s := range services {
		_ = client.Tracker().Add(s)
	}
	return Allocator{Client: client, events: objectevent.New(&record.FakeRecorder{})}, client
}

func wantAddresses(t *testing.T, a Allocator, want string) []*corev1.Service {
	t.Helper()
	services, err := a.list(t.Context(), "")
	hosttest.Must(t, err)
	got := map[string][]netip.Addr{}
	for _, s := range services {
		got[s.Name] = addressesOf(s)
	}
	if fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %s", got, want)
	}
	return services
}

func TestAStaleCacheGivesNoAddressTwice(t *testing.T) {
	services := inOrder(service(), service(has("192.0.2.20")))
	a, client := allocatorOf(services...)
	l := ledgerOf("192.0.2.20/31")
	hosttest.Must(t, a.allocate(t.Context(), l, services[:1]))
	services = wantAddresses(t, a, "map[a:[192.0.2.21] b:[192.0.2.20]]")

	client.ClearActions()
	hosttest.Must(t, a.allocate(t.Context(), l, services))
	if actions := client.Actions(); len(actions) > 0 {
		t.Fatalf("at rest, it did %v", actions)
	}
}

func TestOnlyOurAddressesAreWithdrawn(t *testing.T) {
	a, _ := allocatorOf(inOrder(service(has("192.0.2.20")), service(has("192.0.2.21"), unmarked), service(has("192.0.2.22"), otherClass))...)
	hosttest.Must(t, a.withdraw(t.Context()))
	for _, s := range wantAddresses(t, a, "map[a:[] b:[192.0.2.21] c:[192.0.2.22]]") {
		if isMarked(s) {
			t.Errorf("%s is still marked", s.Name)
		}
	}
}
