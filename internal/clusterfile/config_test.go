package clusterfile

import (
	"net/netip"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
)

var address = netip.MustParseAddr("192.0.2.7")

func TestControllerConfig(t *testing.T) {
	const (
		head = GeneratedHeader + "apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\nmetadata:\n  name: k0s\nspec:\n"
		api  = "  api:\n    address: 192.0.2.7\n"
		peer = "  storage:\n    etcd:\n      peerAddress: 192.0.2.7\n"
	)
	for _, test := range []struct {
		base string
		role v1beta1.Role
		want string
	}{
		{"", v1beta1.RoleController, api + peer},
		{"", v1beta1.RoleSingle, api},
		{"{kind: Cluster, spec: {API: null, storage: {etcd: {peeraddress: 192.0.2.1}}}}", v1beta1.RoleControllerWorker, api + peer},
		{"spec: {storage: {type: etcd}}", v1beta1.RoleSingle, api + peer + "    type: etcd\n"},
		{"spec: {storage: {type: kine}}", v1beta1.RoleController, api + "  storage:\n    type: kine\n"},
		{"spec: {api: {address: 192.0.2.1}}", v1beta1.RoleController, strings.ReplaceAll(api, ".7", ".1") + peer},
		{"spec: {api: {extraArgs: {b: &v 1.10, a: *v}}} # note", v1beta1.RoleSingle, api + "    extraArgs:\n      a: 1.10\n      b: 1.10\n"},
		{
			"spec: {storage: {etcd: {externalCluster: {etcdPrefix: a, endpoints: ['http://e']}}}}", v1beta1.RoleController,
			api + "  storage:\n    etcd:\n      externalCluster:\n        endpoints:\n          - http://e\n        etcdPrefix: a\n",
		},
	} {
		if got := string(must(ControllerConfig([]byte(test.base), address, test.role))(t)); got != head+test.want {
			t.Errorf("%s as %s:\n%s\nwant\n%s", test.base, test.role, got, head+test.want)
		}
	}
	_, err := ControllerConfig([]byte("spec: {apy: {}}"), address, v1beta1.RoleController)
	wantLines(t, err, "k0s.yaml:1: spec.apy")
}

func TestSharedConfig(t *testing.T) {
	base := []byte("spec: {api: {port: 1000}}")
	first := must(ControllerConfig(base, address.Next(), v1beta1.RoleController))(t)
	got := must(ControllerConfig(must(SharedConfig(first))(t), address, v1beta1.RoleController))(t)
	if want := must(ControllerConfig(base, address, v1beta1.RoleController))(t); string(got) != string(want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRedactConfig(t *testing.T) {
	got := string(RedactConfig([]byte(GeneratedHeader + `spec:
  storage: {kine: {dataSource: "mysql://kine:HIDDEN@tcp(db:3306)/kine"}}
  network: {controlPlaneLoadBalancing: {keepalived: {vrrpInstances: [{authPass: HIDDEN}]}}}
  backup: {copies: {s3: {secretAccessKey: HIDDEN}}}
  extensions:
    helm:
      repositories: [{url: "https://HIDDEN@charts.example", password: HIDDEN}]
      charts: [{name: app, values: "a: HIDDEN"}]
`)))
	if strings.Contains(got, "HIDDEN") || !strings.HasPrefix(got, GeneratedHeader) || !strings.Contains(got, "kine:REDACTED@tcp(db:3306)") {
		t.Errorf("got\n%s", got)
	}
	if got := string(RedactConfig([]byte("a: [HIDDEN"))); strings.Contains(got, "HIDDEN") {
		t.Errorf("got %s", got)
	}
}
