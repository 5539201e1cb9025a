package leader

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

var must = hosttest.Must

func newLeader(t *testing.T, spec string, objects ...runtime.Object) Leader {
	config, _, err := v1beta1.Parse("k0s.yaml", []byte("spec: {"+spec+"}"))
	must(t, err)
	return Leader{ClusterID: "id", Spec: config.Spec, Client: fake.NewClientset(objects...)}
}

// nodeCache lists from a server, as the fake client has no REST interface.
func nodeCache(t *testing.T, nodes ...corev1.Node) *kubewatch.Cache[*corev1.Node] {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusBadRequest)
		case query.Has("watch"):
			<-r.Context().Done()
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, Items: nodes})
		}
	}))
	t.Cleanup(server.Close)
	g := supervise.NewGroup(nil, nil, nil, nil)
	t.Cleanup(g.Stop)
	cached := kubewatch.Nodes(g, kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if !cache.WaitForCacheSync(ctx.Done(), cached.Synced) {
		t.Fatal("the nodes were not listed")
	}
	return cached
}

func wantList(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// endpoints returns those of a namespace, and the number of slices that hold them.
func endpoints(t *testing.T, l Leader, namespace string) (list []string, sliceCount int) {
	found, err := l.Client.DiscoveryV1().EndpointSlices(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	for _, slice := range found.Items {
		for _, endpoint := range slice.Endpoints {
			list = append(list, fmt.Sprintf("%s:%d", endpoint.Addresses[0], *slice.Ports[0].Port))
		}
	}
	return list, len(found.Items)
}

func TestDNSLeadsToPinnedAddressesOfExistingNodes(t *testing.T) {
	l := newLeader(t, "")
	claimed := corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.66"}}}
	l.Nodes = nodeCache(t,
		corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "live"}, Status: claimed},
		corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "no-address"}, Status: claimed})
	records := identity.Records{Pins: []identity.Pin{
		{Name: "live", Address: netip.MustParseAddr("192.0.2.1")}, {Name: "deleted", Address: netip.MustParseAddr("192.0.2.2")}, {Name: "no-address"},
	}}
	must(t, l.publishDNS(t.Context(), records))
	list, _ := endpoints(t, l, "kube-system")
	wantList(t, list, "192.0.2.1:10053")
	service, err := l.Client.CoreV1().Services("kube-system").Get(t.Context(), "kube-dns", metav1.GetOptions{})
	must(t, err)
	if s := service.Spec; s.ClusterIP != "10.96.0.10" || s.Selector != nil || *s.InternalTrafficPolicy != corev1.ServiceInternalTrafficPolicyLocal {
		t.Errorf("the Service is %+v", s)
	}
}

func TestDNSSlicesGrowAndShrink(t *testing.T) {
	l := newLeader(t, "")
	for _, tt := range []struct{ nodes, slices int }{{endpointsPerSlice + 1, 2}, {1, 1}, {0, 0}} {
		nodes, addr := map[string]netip.Addr{}, netip.MustParseAddr("10.0.0.0")
		for range tt.nodes {
			addr = addr.Next()
			nodes[addr.String()] = addr
		}
		must(t, l.publishDNSEndpoints(t.Context(), nodes))
		if list, count := endpoints(t, l, "kube-system"); len(list) != tt.nodes || count != tt.slices {
			t.Errorf("%d nodes gave %d endpoints in %d slices", tt.nodes, len(list), count)
		}
	}
}

func TestDisablingDNSRemovesOnlyOurService(t *testing.T) {
	for _, tt := range []struct {
		name             string
		labels, selector map[string]string
		kept             bool
	}{
		{"ours", managed, nil, false},
		{"taken over by the user", managed, map[string]string{"app": "dns"}, true},
		{"the user's", nil, nil, true},
	} {
		l := newLeader(t, "", &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-dns", Labels: tt.labels}, Spec: corev1.ServiceSpec{Selector: tt.selector},
		})
		l.Disabled = component.Disabled{component.CoreDNS}
		must(t, l.publishDNS(t.Context(), identity.Records{}))
		if _, err := l.Client.CoreV1().Services("kube-system").Get(t.Context(), "kube-dns", metav1.GetOptions{}); (err == nil) != tt.kept {
			t.Errorf("%s: %v", tt.name, err)
		}
	}
}

func TestExternalAddressBecomesTheAPIEndpoint(t *testing.T) {
	l := newLeader(t, "api: {externalAddress: '192.0.2.100:8443'}")
	must(t, l.publishExternalAddress(t.Context()))
	list, _ := endpoints(t, l, "default")
	wantList(t, list, "192.0.2.100:8443")
}

func TestProfiles(t *testing.T) {
	l := newLeader(t, "workerProfiles: [{name: big, values: {maxPods: 200}}]")
	l.Disabled = component.Disabled{component.KubeProxy, component.NetworkProvider}
	// Published without a controller, a profile would cut every node off.
	hosttest.WantError(t, l.publishProfiles(t.Context(), identity.Records{}, nil), "starting")

	records := identity.Records{Controllers: []identity.Controller{{API: "b:6443", Tunnel: "b:8132"}, {API: "a:6443"}}}
	must(t, l.publishProfiles(t.Context(), records, nil))
	for name, kubelet := range map[string]string{"default": "", "big": `{"maxPods":200}`} {
		cm, err := l.Client.CoreV1().ConfigMaps("kube-system").Get(t.Context(), profile.ConfigMapName(name), metav1.GetOptions{})
		must(t, err)
		p, err := profile.FromConfigMap(cm)
		must(t, err)
		wantList(t, p.APIServers, "a:6443", "b:6443")
		wantList(t, p.Tunnels, "b:8132")
		wantList(t, p.Names, "big", "default")
		if s := p.Settings; string(s.Kubelet) != kubelet || !s.KubeProxy.Disabled || s.PodNetwork != nil || !s.ServeDNS {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestNodesMayOnlyReadWhatTheirServicesNeed(t *testing.T) {
	ctx, l := t.Context(), newLeader(t, "")
	must(t, l.grantAccess(ctx, identity.Records{}))
	clusterRole, err := l.Client.RbacV1().ClusterRoles().Get(ctx, "atoll:node-services", metav1.GetOptions{})
	must(t, err)
	role, err := l.Client.RbacV1().Roles("kube-system").Get(ctx, "atoll:worker-profiles", metav1.GetOptions{})
	must(t, err)
	var readable []string
	for _, rule := range append(clusterRole.Rules, role.Rules...) {
		wantList(t, rule.Verbs, "get", "list", "watch")
		readable = slices.Concat(readable, rule.Resources, rule.ResourceNames)
	}
	wantList(t, readable, "services", "namespaces", "nodes", "endpointslices", "servicecidrs", "networkpolicies", "configmaps", profile.ConfigMapName("default"))

	bindings, err := l.Client.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{})
	must(t, err)
	var bound []string
	for _, binding := range bindings.Items {
		for _, subject := range binding.Subjects {
			bound = append(bound, subject.Name+" is "+binding.RoleRef.Name)
		}
	}
	wantList(t, slices.Sorted(slices.Values(bound)), "system:bootstrappers is system:node-bootstrapper", "system:nodes is atoll:node-services")
}

func TestRoleToMirror(t *testing.T) {
	for _, tt := range []struct {
		name, role, otherLabel, controller string
		want                               bool
	}{
		{"a worker's role", "storage", "zone", "", true},
		{"no role", "", "zone", "", false},
		{"the administrator has set one", "storage", rolePrefix + "db", "", false},
		{"a controller's node", "control-plane", "zone", "c1", true},
		{"a worker claims control-plane", "control-plane", "zone", "", false},
		{"a worker claims master", "master", "zone", "", false},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{profile.RoleLabel: tt.role, tt.otherLabel: ""}}}
		if role, due := roleToMirror(node, identity.Pin{Controller: tt.controller}); due != tt.want || due && role != tt.role {
			t.Errorf("%s: %q, %t", tt.name, role, due)
		}
	}
}
