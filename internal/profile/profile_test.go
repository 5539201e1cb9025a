package profile

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

func sample() Profile {
	return Profile{ClusterID: "1e10", Names: []string{"007", "no"}, APIServers: []string{"192.0.2.1:6443"}, Settings: Settings{
		PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: netip.MustParsePrefix("10.96.0.0/12"), DNSServiceIP: netip.MustParseAddr("10.96.0.10"),
		Domain: "cluster.local", BalancerPort: 7443, PodNetwork: &PodNetwork{}, KubeProxy: v1beta1.Default().Spec.Network.KubeProxy,
		Kubelet: json.RawMessage(`{"maxOpenFiles":10000000,"systemReserved":{"cpu":"1"}}`),
	}}
}

// Any difference between the published and the cached form would restart a node's programs.
func TestProfileSurvivesEncodingAndLaterFields(t *testing.T) {
	data, err := sample().Encode()
	hosttest.Must(t, err)
	if got, err := Decode(append(data, "fromALaterVersion: true\n"...)); err != nil || !reflect.DeepEqual(got, sample()) {
		t.Errorf("got %+v, %v from:\n%s", got, err, data)
	}
}

func TestIncompleteProfileIsRefused(t *testing.T) {
	for name, drop := range map[string]func(*Profile){
		"controllers":   func(p *Profile) { p.APIServers = nil },
		"pod range":     func(p *Profile) { p.Settings.PodCIDR = netip.Prefix{} },
		"service range": func(p *Profile) { p.Settings.ServiceCIDR = netip.Prefix{} },
		"domain":        func(p *Profile) { p.Settings.Domain = "" },
		"balancer port": func(p *Profile) { p.Settings.BalancerPort = 0 },
	} {
		p := sample()
		drop(&p)
		data, err := p.Encode()
		hosttest.Must(t, err)
		if _, err := Decode(data); err == nil {
			t.Errorf("a profile without %s was accepted", name)
		}
	}
	_, err := FromConfigMap(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "of-k0s"}, Data: map[string]string{"kubeletConfiguration": "{}"}})
	hosttest.WantError(t, err, "kube-system/of-k0s is no worker profile")
}

func TestNamesListTheDefaultOnce(t *testing.T) {
	if got := Names([]v1beta1.WorkerProfile{{Name: "small"}, {Name: Default}, {Name: "big"}}); !slices.Equal(got, []string{"big", Default, "small"}) {
		t.Errorf("got %q", got)
	}
}
