package identity

import (
	"crypto"
	"crypto/x509"
	"net"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
)

var (
	must   = hosttest.Must
	addr   = netip.MustParseAddr
	now    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	ranges = Ranges{Pods: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00::/108")}, Services: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12"), netip.MustParsePrefix("fd00::/108")}, Domain: "cluster.local"}
	c1     = Controller{Name: "c1", Hosts: []string{"c1", "kubernetes", "API.example", "192.0.2.1", "192.0.2.100"}}
)

func newKey(t *testing.T) (crypto.Signer, string) {
	key, err := pki.NewKey()
	must(t, err)
	return key, pki.Fingerprint(key.Public())
}

// cluster has a pin in each state, all with the same key.
func cluster(key string) Policy {
	return Policy{
		Ranges: ranges, Now: now, NodeExists: sets.New("live", "neighbour", "unpinned", "c1", "api.example").Has,
		Records: Records{Controllers: []Controller{c1}, Pins: []Pin{
			{Name: "live", Key: key, Address: addr("192.0.2.10"), Registered: true},
			{Name: "neighbour", Key: key, Address: addr("192.0.2.11"), Registered: true},
			{Name: "deleted", Key: key, Address: addr("192.0.2.12"), Registered: true, PinnedAt: now},
			{Name: "joining", Key: key, Address: addr("192.0.2.13"), PinnedAt: now.Add(-registrationGrace + time.Second)},
			{Name: "abandoned", Key: key, Address: addr("192.0.2.14"), PinnedAt: now.Add(-registrationGrace)},
			{Name: "c1", Key: key, Address: addr("192.0.2.1"), Registered: true, Controller: "c1"},
			{Name: "api.example", Key: key, Address: addr("192.0.2.15"), Registered: true},
		}},
	}
}

// allowed checks the verdict. An empty refusal stands for consent.
func allowed(t *testing.T, err error, refusal string) bool {
	t.Helper()
	if refusal != "" {
		hosttest.WantError(t, err, refusal)
		return false
	}
	must(t, err)
	return true
}

func TestJoinWithANewKey(t *testing.T) {
	for name, refusal := range map[string]string{
		"new":                          "",
		"deleted":                      "",
		"abandoned":                    "",
		"live":                         "kubectl delete node live",
		"unpinned":                     "belongs to another host",
		"joining":                      "has just joined",
		"Upper":                        "no valid node name",
		"*.example":                    "no valid node name",
		"192.0.2.50":                   "address or a Service",
		"hook.tools.svc":               "address or a Service",
		"hook.tools.svc.cluster.local": "address or a Service",
		"kubernetes":                   "API certificate of the controller c1",
		"api.example":                  "API certificate of the controller c1",
	} {
		t.Run(name, func(t *testing.T) {
			pin, err := cluster("old").Join(name, "new")
			if allowed(t, err, refusal) && pin != (Pin{Name: name, Key: "new", PinnedAt: now}) {
				t.Errorf("the pin is not a fresh one: %+v", pin)
			}
		})
	}
}

func TestJoinWithThePinnedKeyChangesNothing(t *testing.T) {
	policy := cluster("key")
	want, _ := policy.Pin("live")
	if pin, err := policy.Join("live", "key"); err != nil || pin != want {
		t.Errorf("got %+v, %v; want %+v", pin, err, want)
	}
}

func TestRenewNeedsThePinnedKey(t *testing.T) {
	policy := cluster("key")
	must(t, policy.Renew("live", "key"))
	hosttest.WantError(t, policy.Renew("live", "other"), "not the key")
	hosttest.WantError(t, policy.Renew("unpinned", ""), "not the key")
}

func TestServe(t *testing.T) {
	key, fingerprint := newKey(t)
	other, _ := newKey(t)
	type request = x509.CertificateRequest
	for _, tt := range []struct {
		name, node, address string
		change              func(*request)
		refusal             string
	}{
		{"own address", "live", "192.0.2.10", nil, ""},
		{"free address", "live", "192.0.2.99", nil, ""},
		{"address of a deleted node", "live", "192.0.2.12", nil, ""},
		{"address of an abandoned join", "live", "192.0.2.14", nil, ""},
		{"a controller's node at that controller", "c1", "192.0.2.1", nil, ""},
		{"move without the pinned key", "live", "192.0.2.99", func(r *request) { r.PublicKey = other.Public() }, "key"},
		{"address of a live node", "live", "192.0.2.11", nil, "address of the node neighbour"},
		{"address of a joining node", "live", "192.0.2.13", nil, "address of the node joining"},
		{"virtual IP of the API", "live", "192.0.2.100", nil, "API certificate"},
		{"service range", "live", "10.96.0.1", nil, "service range"},
		{"pod range", "live", "10.244.3.1", nil, "pod range"},
		{"loopback", "live", "127.0.0.1", nil, "other hosts can reach"},
		{"unspecified", "live", "0.0.0.0", nil, "other hosts can reach"},
		{"never joined", "unpinned", "192.0.2.99", nil, "never joined"},
		{"name that became the API's", "api.example", "192.0.2.15", nil, "API certificate"},
		{"second name", "live", "192.0.2.10", func(r *request) { r.DNSNames = append(r.DNSNames, "neighbour") }, "may not serve as neighbour"},
		{"second address", "live", "192.0.2.10", func(r *request) { r.IPAddresses = append(r.IPAddresses, net.ParseIP("192.0.2.99")) }, "nothing else"},
		{"mail address", "live", "192.0.2.10", func(r *request) { r.EmailAddresses = []string{"a@example"} }, "nothing else"},
		{"URI", "live", "192.0.2.10", func(r *request) { r.URIs = []*url.URL{{Scheme: "spiffe"}} }, "nothing else"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// ParseIP gives the 16-byte form, which must not slip past the IPv4 ranges.
			r := &request{PublicKey: key.Public(), DNSNames: []string{tt.node}, IPAddresses: []net.IP{net.ParseIP(tt.address)}}
			if tt.change != nil {
				tt.change(r)
			}
			policy := cluster(fingerprint)
			want, _ := policy.Pin(tt.node)
			want.Address = addr(tt.address)
			if pin, err := policy.Serve(tt.node, r); allowed(t, err, tt.refusal) && pin != want {
				t.Errorf("got %+v, want %+v", pin, want)
			}
		})
	}
}

func TestLocal(t *testing.T) {
	for _, tt := range []struct {
		name, node, controller, refusal string
		registered                      bool
	}{
		{"first start", "c2", "c2", "", false},
		{"restart with another key and address", "c1", "c1", "", true},
		{"name of a deleted worker", "deleted", "c2", "", false},
		{"name of a live worker", "live", "c2", "belongs to another host", false},
		{"name of another controller's node", "c1", "c2", "belongs to another host", false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			pin, err := cluster("old").Local(Pin{Name: tt.node, Key: "new", Address: addr("192.0.2.2"), Controller: tt.controller})
			if allowed(t, err, tt.refusal) && (pin.Key != "new" || pin.Address != addr("192.0.2.2") || pin.Registered != tt.registered) {
				t.Errorf("got %+v", pin)
			}
		})
	}
}

// The host that had the name before still holds a valid client certificate for it.
func TestServeNeedsThePinnedKeyEvenAtThePinnedAddress(t *testing.T) {
	former, _ := newKey(t)
	request := &x509.CertificateRequest{PublicKey: former.Public(), DNSNames: []string{"live"}, IPAddresses: []net.IP{net.ParseIP("192.0.2.10")}}
	_, err := cluster("key").Serve("live", request)
	hosttest.WantError(t, err, "key")
}

func TestRejoinAfterDeletionHoldsTheNameAgain(t *testing.T) {
	policy := cluster("key")
	pin, err := policy.Join("deleted", "key")
	must(t, err)
	if !policy.holds(pin) {
		t.Errorf("another host can take the name before the Node registers: %+v", pin)
	}
}

func TestNameUnderAWildcardOrRootedAPINameIsRefused(t *testing.T) {
	for _, san := range []string{"*.k8s.example", "api.k8s.example."} {
		policy := cluster("key")
		policy.Controllers = []Controller{{Name: "c1", Hosts: []string{san}}}
		if _, err := policy.Join("api.k8s.example", "new"); err == nil {
			t.Errorf("a token can become api.k8s.example although the API answers as %s", san)
		}
	}
}

func TestTwoNodesCanSwapAddresses(t *testing.T) {
	key, fingerprint := newKey(t)
	first, second := netip.MustParseAddr("192.0.2.21"), netip.MustParseAddr("192.0.2.22")
	policy := cluster(fingerprint)
	policy.NodeExists = func(string) bool { return true }
	policy.Pins = []Pin{{Name: "a", Key: fingerprint, Address: first}, {Name: "b", Key: fingerprint, Address: second}}
	ask := func(name string, addr netip.Addr) (Pin, error) {
		return policy.Serve(name, &x509.CertificateRequest{PublicKey: key.Public(), IPAddresses: []net.IP{addr.AsSlice()}})
	}

	var err error
	policy.Pins[0], err = ask("a", second)
	hosttest.WantError(t, err, "the address of the node b")
	if pin, err := ask("b", first); err != nil || pin.Address != first || policy.Pins[0].Address != first {
		t.Errorf("b gets %+v, %v, and a has %+v", pin, err, policy.Pins[0])
	}
	policy.Now = policy.Now.Add(time.Hour)
	_, err = ask("b", first)
	hosttest.WantError(t, err, "the address of the node a")
}

func TestDeletedNodeCannotRenew(t *testing.T) {
	hosttest.WantError(t, cluster("key").Renew("deleted", "key"), "was deleted")
}
