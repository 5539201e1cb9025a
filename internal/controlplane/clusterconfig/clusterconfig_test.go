package clusterconfig

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

const site = `spec:
  api: {address: 192.0.2.1, externalAddress: api.example, sans: [a.example]}
  storage: {kine: {dataSource: 'postgres://kine:hunter2@db/kine'}}
  network: {podCIDR: 172.20.0.0/16, serviceCIDR: 172.21.0.0/16, clusterDomain: site.internal, kuberouter: {mtu: 1300}}
  scheduler: {extraArgs: {v: 2}}
  workerProfiles: [{name: small, values: {maxPods: 17, cpuManagerPolicy: none}}]
`

func parse(t *testing.T, text string) *v1beta1.ClusterConfig {
	t.Helper()
	config, _, err := v1beta1.Parse("k0s.yaml", []byte(text))
	must(t, err)
	return config
}

func objectWith(t *testing.T, spec string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal([]byte("spec: {"+spec+"}"), &object.Object))
	return object
}

func TestTheSeedHoldsNothingNodeLocal(t *testing.T) {
	object, err := Object(parse(t, site))
	must(t, err)
	data, err := json.Marshal(object)
	must(t, err)
	hosttest.WantText(t, string(data), `"namespace":"kube-system"`, `"name":"k0s"`, `"podCIDR":"172.20.0.0/16"`, `"maxPods":17`, `"mtu":1300`)
	for _, local := range []string{`"api"`, "storage", "hunter2", "installConfig", "serviceCIDR", "clusterDomain"} {
		if strings.Contains(string(data), local) {
			t.Errorf("%s is in %s", local, data)
		}
	}
}

func TestAControllerAcceptsItsOwnSeed(t *testing.T) {
	defaults, err := os.ReadFile("../../../api/k0s/v1beta1/testdata/k0s-defaults.yaml")
	must(t, err)
	for _, text := range []string{"", site, string(defaults), "spec: {network: {provider: custom, nodeLocalLoadBalancing: {enabled: true, type: Traefik}}}"} {
		config := parse(t, text)
		object, err := Object(config)
		must(t, err)
		spec, _, err := Read(object, config.Spec)
		must(t, err)
		got, _ := yaml.Marshal(spec)
		if want, _ := yaml.Marshal(config.Spec); string(got) != string(want) || !Matches(object, config) {
			t.Errorf("the seed of\n%s\nreads as\n%s", want, got)
		}
	}
}

func TestTheObjectWins(t *testing.T) {
	local := parse(t, site).Spec
	spec, notices, err := Read(objectWith(t, "Network: {serviceCIDR: 172.21.0.0/16, kubeProxy: {mode: ipvs}}, api: {sans: [a.example]}, telemetry: {enabled: true}"), local)
	must(t, err)
	if n := spec.Network; n.KubeProxy.Mode != v1beta1.ProxyIPVS || n.KubeRouter.MTU != 0 || len(spec.WorkerProfiles) > 0 || len(spec.Scheduler.ExtraArgs) > 0 {
		t.Errorf("the file's cluster-wide settings count: %+v", spec)
	}
	if n := spec.Network; n.PodCIDR != "172.20.0.0/16" || n.ClusterDomain != "site.internal" || spec.API.Address != "192.0.2.1" {
		t.Errorf("the file's own settings are lost: %+v", spec)
	}
	hosttest.WantText(t, strings.Join(notices, "\n"), "spec.telemetry.enabled: has no effect")
}

func TestObjectsThatAreRefused(t *testing.T) {
	local := parse(t, site).Spec
	for spec, want := range map[string]string{
		"netwrok: {}":                                              `spec.netwrok: unknown key; did you mean "network"?`,
		"network: {podCIDR: 172.30.0.0/16}":                        "spec.network.podCIDR: cannot change in a cluster that exists; set it back to 172.20.0.0/16",
		"network: {provider: custom}":                              "spec.network.provider: cannot change",
		"network: {serviceCIDR: 10.96.0.0/12}":                     "spec.network.serviceCIDR: is set in each controller's own file",
		"network: {clusterDomain: other.internal}":                 "spec.network.clusterDomain: is set in each",
		"API: {Port: 443}":                                         "spec.api: is set in each",
		"storage: {kine: {dataSource: 'mysql://db'}}":              "spec.storage: is set in each",
		"installConfig: {users: {kubeSchedulerUser: nobody}}":      "spec.installConfig: is set in each",
		"network: {nodeLocalLoadBalancing: {enabled: true}}":       "externalAddress",
		"konnectivity: {agentPort: 6443}":                          "port 6443 is also that of",
		"network: 7":                                               "spec.network",
		"workerProfiles: [{name: small, values: {maxPods: many}}]": "maxPods",
		"network: {kuberouter: {peerRouterIPs: 192.0.2.1}}":        "custom",
	} {
		_, _, err := Read(objectWith(t, spec), local)
		hosttest.WantError(t, err, want)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: the error shows the password: %v", spec, err)
		}
	}
}

func TestMatchesGoesByMeaning(t *testing.T) {
	config := parse(t, "spec: {api: {port: 443}, workerProfiles: [{name: small, values: {maxPods: 17, cpuManagerPolicy: none}}]}")
	for spec, want := range map[string]bool{
		"workerProfiles: [{name: small, values: {cpuManagerPolicy: none, maxPods: 17}}]":             true,
		"workerProfiles: [{name: small, values: {cpuManagerPolicy: none, maxPods: 18}}]":             false,
		"workerProfiles: [{name: small, values: {cpuManagerPolicy: none, maxPods: 17}}], netwrok: 1": false,
		"": false,
	} {
		if got := Matches(objectWith(t, spec), config); got != want {
			t.Errorf("%q matches: %t", spec, got)
		}
	}
}
