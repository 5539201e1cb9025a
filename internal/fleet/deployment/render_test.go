package deployment

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/infra/existing"
	"atoll.dev/atoll/internal/fleet/infra/proxmox"
	"atoll.dev/atoll/internal/fleet/templates"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/rollout/atoll"
)

func rendered(t *testing.T, template, values string) (rendering, string) {
	t.Helper()
	r, err := renderChart(templates.BuiltIn(template), client.ObjectKey{Namespace: "team", Name: "shop"}, []byte(values), "login")
	hosttest.Must(t, err)
	hosttest.Must(t, bootstrap.Check(atoll.Driver{NormalArgs: func(args []string) ([]string, error) { return args, nil }}, r.cluster, r.makes()))
	for _, made := range r.makes() {
		if made.Provider == proxmox.Name {
			hosttest.Must(t, proxmox.Check(made))
		} else {
			hosttest.Must(t, existing.Check(made))
		}
	}
	text, err := yaml.Marshal([]any{r.cluster, r.pools, r.machines})
	hosttest.Must(t, err)
	return r, string(text)
}

// A pool whose settings change replaces its machines. So no later version may render other ones for these values.
func TestTheSettingsOfTheBuiltInTemplatesStay(t *testing.T) {
	for _, template := range []string{"proxmox-atoll", "proxmox-k3s"} {
		r, _ := rendered(t, template, "{controlPlane: {vmTemplate: 1000000}, worker: {vmTemplate: debian, network: vmbr1, vlan: 7}, nameservers: [192.0.2.53]}")
		for i, want := range []string{
			`controller+worker{"bridge":"","nameservers":["192.0.2.53"],"publicKey":"","template":"1000000","user":"atoll","vlan":0}`,
			`worker{"bridge":"vmbr1","nameservers":["192.0.2.53"],"publicKey":"","template":"debian","user":"atoll","vlan":7}`,
		} {
			if got := r.pools[i].Spec.Role + string(r.pools[i].Spec.Settings); got != want {
				t.Errorf("%s: got %s, want %s", template, got, want)
			}
		}
	}
}

func TestValuesReachTheObjects(t *testing.T) {
	_, text := rendered(t, "proxmox-atoll", `{controlPlaneNumber: 1, workersNumber: 0, controlPlane: {vmTemplate: a, memory: 2000000, runPods: false}, controlPlaneEndpointIP: 10.0.0.9,
  proxmox: {prefix: 16}, clusterLabels: {a: "b\nc: d"}, clusterAnnotations: {fleet.atoll.dev/destroy: "true"}, repair: {unhealthyAfter: 90s},
  k0s: {version: v1.37.2+atoll.1, cpArgs: ["--labels=a=b"], api: {extraArgs: {v: "2"}}, network: {clusterDomain: shop.test}}}`)
	hosttest.WantText(t, text, "virtualIP: 10.0.0.9/16", "memoryMiB: 2000000", "role: controller+worker", "noTaints: true", "identity: login", "version: v1.37.2+atoll.1",
		"clusterDomain: shop.test", "podCIDR: 10.244.0.0/16", `v: "2"`, "- --labels=a=b", "unhealthyAfter: 1m30s", "namespace: team", "a: |-")
	if strings.Contains(text, "destroy") || strings.Contains(text, "shop-md") {
		t.Error(text)
	}
	r, text := rendered(t, "ssh-k3s", "{controlPlaneEndpointIP: 192.0.2.9, machines: [{address: 192.0.2.1, port: 2222}, {address: Edge.test, name: b, user: sue}]}")
	hosttest.WantText(t, r.machines[0].Name+" "+r.machines[0].Spec.Role+", "+r.machines[1].Name+" "+r.machines[1].Spec.Role, "shop-192-0-2-1 controller+worker, shop-b worker")
	hosttest.WantText(t, text, "port: 2222", "virtualIP: 192.0.2.9/24", "distribution: k3s")
}

func TestExampleRenders(t *testing.T) {
	text, err := os.ReadFile("../../../examples/fleet.yaml")
	documents := strings.Split(string(text), "\n---\n")
	var d kcm.ClusterDeployment
	hosttest.Must(t, err)
	hosttest.Must(t, yaml.UnmarshalStrict([]byte(documents[len(documents)-1]), &d))
	if r, _ := rendered(t, d.Spec.Template, string(d.Spec.Config)); len(r.makes()) != 2 {
		t.Fatal(r.makes())
	}
}
