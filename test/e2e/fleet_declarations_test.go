package e2e

import (
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/test/proxmoxsim"
)

// chartOf packs a chart. Its files are templates, but for values.yaml and values.schema.json.
func chartOf(t *testing.T, name, providers string, files map[string]string) []byte {
	all := map[string]string{"Chart.yaml": fmt.Sprintf("{apiVersion: v2, name: %s, version: 1.0.0, annotations: {%s: '%s'}}", name, kcm.ProvidersAnnotation, providers)}
	for file, text := range files {
		all[path.Join(map[bool]string{false: "templates"}[strings.HasPrefix(file, "values.")], file)] = text
	}
	archive, err := charts.ReadLocal(airgaptest.Files(t, all))
	must(t, err)
	return archive
}

// keepChart puts a chart into a ConfigMap, and returns the source that names it.
func (f *fleet) keepChart(t *testing.T, in, name, providers string, files map[string]string) kcm.HelmSource {
	must(t, f.api.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: in, Name: name}, BinaryData: map[string][]byte{"chart.tgz": chartOf(t, name, providers, files)}}))
	return kcm.HelmSource{ChartRef: &kcm.Reference{Kind: "ConfigMap", Name: name}}
}

func (f *fleet) clusterTemplate(t testing.TB, name string, source kcm.HelmSource) {
	must(t, f.api.Create(t.Context(), &kcm.ClusterTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: kcm.ClusterTemplateSpec{Helm: source}}))
}

// ownCluster is a user's template, with one pool of a provider.
const ownCluster = `
{{- if not .Values.nothing }}
apiVersion: fleet.atoll.dev/v1alpha1
kind: Cluster
metadata: {name: {{ .Release.Name }}, labels: {{ toJson .Values.clusterLabels }} }
spec: {distribution: atoll}
---
apiVersion: fleet.atoll.dev/v1alpha1
kind: MachinePool
metadata: {name: {{ .Release.Name }}-all}
spec:
  cluster: {{ .Release.Name }}
  replicas: {{ .Values.number }}
  role: controller
  provider: {{ .Values.provider }}
  settings: {{ toJson .Values.settings }}
  {{- with .Values.placement }}
  placement: {{ toJson . }}
  {{- end }}
{{- end }}
---
{{ .Values.more }}
`

var ownChart = map[string]string{
	"cluster.yaml": ownCluster, "values.yaml": "{number: 1, provider: proxmox, more: ''}", "values.schema.json": `{"properties": {"number": {"type": "integer"}}}`,
}

func TestFleetDeclarations(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false)
	step := steps(t)
	step("ADryRunMakesNothing", f.dryRun)
	step("MistakesAreNamed", f.mistakes)
	step("TemplatesOfTheUser", f.ownTemplates)
}

func (f *fleet) dryRun(t *testing.T) {
	d := f.declare(t, named("dry"), kcm.DeploymentSpec{Template: "proxmox-atoll", Credential: "pve"})
	d.await(t, kcm.HelmChartReady, "False Failed", "vmTemplate is missing")
	must(t, containing(f.kubectl(t, "get", "cld", "dry", "-o", "yaml"), "dryRun: true", "controlPlaneNumber: 3"))
	d.set(t, "controlPlane: {vmTemplate: 9000}, worker: {vmTemplate: bare}")
	d.await(t, kcm.Ready, "True", "the dry run has passed")
	equal(t, "the objects", f.kubectl(t, "get", "clusters,machinepools", "-o", "name"), "")

	bare := proxmoxsim.Template(9100, "pve1", "bare", "ceph")
	delete(bare.Config, "ide2")
	f.proxmox.sim.Put(bare)
	f.proxmox.sim.Inject(proxmoxsim.Faults{Denied: func(_, privilege string) bool { return privilege == "SDN.Use" }})
	must(t, containing(f.controller.refuses(t, []string{"fleet", "check"}, "2 of the checks"), "ok      the login: Proxmox VE 9",
		"FAILED  the template 9100 on pve1: the template has no cloud-init drive", "FAILED  the privileges on /sdn/zones/localnetwork/vmbr0: the token lacks [SDN.Use]"))
	f.proxmox.sim.Inject(proxmoxsim.Faults{})
	d.set(t, "worker: {vmTemplate: debian}")
	d.await(t, kcm.Ready, "True")
	must(t, containing(f.controller.atoll(t, "fleet", "check", "dry"), "[pve1 pve2 pve3]"))
	f.controller.refuses(t, []string{"fleet", "kubeconfig", "dry"}, "has none yet")

	f.kubectl(t, "patch", "secret", "pve", "--patch", `{"data": {"root_ca": null}}`)
	must(t, containing(f.controller.refuses(t, []string{"fleet", "check"}), "unknown authority"))
	f.kubectl(t, "patch", "secret", "pve", "--patch", fmt.Sprintf(`{"stringData": {"root_ca": %q}}`, f.proxmox.sim.RootCA))
	d.remove(t)
	for call := range f.proxmox.sim.Calls() {
		must(t, containing(call, "GET"))
	}
}

func (f *fleet) mistakes(t *testing.T) {
	for values, says := range map[string]string{
		"controlPlaneNumber: 2":                    "controlPlaneNumber",
		"workerNumber: 2":                          "'workerNumber' not allowed",
		"proxmox: {addresses: [192.0.2.9-2]}":      "neither an IPv4 address nor a range",
		"worker: {network: 'vmbr0,link_down=1'}":   "no bridge's name",
		"k0s: {network: {provider: calico}}":       "custom",
		"k0s: {workerArgs: [--no-such-flag]}":      "--no-such-flag",
		"controlPlaneEndpointIP: api.example.test": "write it like 192.0.2.200/24",
	} {
		d := f.onProxmox(t, named("wrong"), "proxmox-atoll", 1, 1, values)
		d.await(t, kcm.Ready, "False Failed", says)
		equal(t, "the objects", f.kubectl(t, "get", "clusters,machinepools", "-o", "name"), "")
		d.remove(t)
	}
	d := f.onProxmox(t, named("wrong"), "proxmox-k3s", 1, 1)
	d.await(t, kcm.Ready, "False Failed", "no kit in "+dataDir+"/kits has k3s")
	equal(t, "the machines", len(d.machines(t)), 0)
	d.remove(t)

	f.kubectl(t, "create", "namespace", "other")
	elsewhere := client.ObjectKey{Namespace: "other", Name: "thief"}
	d = f.onProxmox(t, elsewhere, "proxmox-atoll", 1, 0)
	d.await(t, kcm.CredentialReady, "False", "not found in the namespace other")
	must(t, f.api.Create(t.Context(), &kcm.Credential{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "pve"},
		Spec: kcm.CredentialSpec{IdentityRef: corev1.ObjectReference{Kind: "Secret", Name: "pve", Namespace: namespace}}}))
	d.await(t, kcm.CredentialReady, "False", "must be in the namespace other")
	d.remove(t)
}

func (f *fleet) ownTemplates(t *testing.T) {
	f.clusterTemplate(t, "own-1", f.keepChart(t, namespace, "own", "infrastructure-proxmox", ownChart))
	f.clusterTemplate(t, "vsphere", f.keepChart(t, namespace, "vsphere", "infrastructure-vsphere, control-plane-k0sproject-k0smotron", ownChart))
	must(t, f.controller.WriteFile("/tmp/own.tgz", chartOf(t, "own", "", ownChart), 0o644))
	f.stock(t, "templates.kit", "--template", "/tmp/own.tgz")
	f.clusterTemplate(t, "own-2", kcm.HelmSource{ChartSpec: &kcm.ChartSpec{Chart: "own", Version: "1.0.0", SourceRef: kcm.Reference{Kind: "HelmRepository", Name: kcm.OwnRepository}}})

	d := f.declare(t, named("mine"), kcm.DeploymentSpec{Template: "vsphere", Credential: "pve"}, "settings: {template: debian}, placement: {addresses: [192.0.2.30], prefix: 24}")
	d.await(t, kcm.TemplateReady, "False", "infrastructure-vsphere", "those of Cluster API do not run here")
	d.patch(t, "spec: {template: own-1}")
	machines := fmt.Sprint(machineNames(d.awaitVMs(t, 1)))
	must(t, containing(f.kubectl(t, "get", "configmap", "schema-ct-own-1", "-o", "jsonpath={.data.schema}"), "integer"))
	f.controller.refuses(t, []string{"kubectl", "patch", "clustertmpl", "own-1", "--type=merge", "--patch", `{"spec": {"k8sVersion": "v1"}}`})

	for values, says := range map[string]string{
		"nothing: true":  "renders no Cluster",
		"number: many":   "number",
		"number: 2":      "declare an odd number",
		"provider: rack": "no valid ProviderTemplate offers infrastructure-rack",
		"more: '{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: a}}'":               "a kind of Cluster API",
		"more: '{apiVersion: fleet.atoll.dev/v1alpha1, kind: MachinePool, metadata: {name: a, namespace: other}}'":   "only its deployment's",
		"more: '{apiVersion: fleet.atoll.dev/v1alpha1, kind: MachinePool, metadata: {name: a}, spec: {cluster: b}}'": "spec.cluster must be mine",
		"more: '{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}}'":          "a template renders only",
	} {
		d.set(t, values)
		d.await(t, kcm.HelmChartReady, "False Failed", says)
		name, _, _ := strings.Cut(values, ":")
		d.set(t, name+": null")
	}

	f.applyYAML(t, "{apiVersion: k0rdent.mirantis.com/v1beta1, kind: ClusterTemplateChain, metadata: {name: own}, spec: {supportedTemplates: [{name: own-1, availableUpgrades: [{name: own-2}]}, {name: own-2}]}}")
	eventually(t, func() error {
		return containing(f.kubectl(t, "get", "cld", "mine", "-o", "jsonpath={.status.availableUpgrades}"), "own-2")
	})
	d.patch(t, "spec: {template: proxmox-atoll}")
	d.await(t, kcm.TemplateReady, "False", "may not follow own-1")
	d.patch(t, "spec: {template: own-2}")
	d.await(t, kcm.HelmReleaseReady, "True")
	equal(t, "the machines", fmt.Sprint(machineNames(d.awaitVMs(t, 1))), machines)
	d.remove(t)
}
