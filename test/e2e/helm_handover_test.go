package e2e

import (
	"fmt"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"

	helm "atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/controlplane/leader"
	"atoll.dev/atoll/internal/lab"
)

const helmNotes = helm.ConfigPrefix + "notes"

func TestHelmLeaders(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c1, c2 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"})
	const onlyAPI = "--disable-components=kube-scheduler,kube-controller-manager,metrics-server"
	c1.write(t, "/srv/notes.tgz", string(helmArchive(t, "notes", "1.0.0")))
	c1.write(t, configFile, "spec: {extensions: {helm: {charts: [{name: notes, chartname: /srv/notes.tgz, namespace: apps}]}}}")
	c := helmCluster{found(t, c1, "controller", onlyAPI)}
	c.awaitDeployed(t, helmNotes, "1.0.0")

	c2.write(t, tokenFile, c.token(t, "--role=controller"))
	c = helmCluster{found(t, c2, "controller", onlyAPI, "--token-file", tokenFile)}
	c.kubectl(t, "patch", "-n", "kube-node-lease", "lease", leader.LeaseName, "-p", `{"spec":{"holderIdentity":"c2"}}`)
	c.awaitWarning(t, "chart notes", "stays for c1")
	equal(t, "the history under a leader that lacks the chart", c.history(t, "notes"), "deployed")

	c1.write(t, configFile, "spec: {}")
	c1.restart(t)
	awaitHealthy(t, c1, c2)
	c.awaitGone(t, helmNotes, "notes")
}

const helmChartOfK0s = `apiVersion: helm.k0sproject.io/v1beta1
kind: Chart
metadata:
  name: k0s-addon-chart-notes
  namespace: kube-system
  labels: {k0s.k0sproject.io/stack: helm}
  annotations: {k0s.k0sproject.io/last-applied-configuration: '{"password": "hunter2"}'}
  finalizers: [helm.k0sproject.io/uninstall-helm-release]
spec:
  chartName: web/notes
  releaseName: notes
  namespace: apps
  version: 1.0.0
  timeout: 0s
  values: "\ntext: old\n"
  repository: {url: "https://127.0.0.1:1", username: me, password: hunter2}
status: {releaseName: notes, namespace: apps, version: 1.0.0, revision: 7}
`

const helmDefinitionOfK0s = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: charts.helm.k0sproject.io, labels: {k0s.k0sproject.io/stack: helm}}
spec:
  group: helm.k0sproject.io
  scope: Namespaced
  names: {kind: Chart, plural: charts}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// helmLikeK0s stores a Chart, its objects, and a release as Helm 3 writes it.
func (c helmCluster) helmLikeK0s(t *testing.T, archive []byte) {
	const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: notes}\ndata: {text: 1.0.0 old, dropped: later}\n"
	loaded, err := charts.Load(archive)
	must(t, err)
	c.put(t, helmDefinitionOfK0s+"---\n"+testdata(t, "charts/notes/crds/note.yaml"))
	c.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	c.kubectl(t, "create", "namespace", "apps")
	c.put(t, manifest, "-n", "apps")
	c.put(t, helmChartOfK0s)
	must(t, storage.Init(driver.NewSecrets(c.CoreV1().Secrets("apps"))).Create(&release.Release{
		Name: "notes", Namespace: "apps", Version: 7, Chart: loaded, Config: map[string]any{"text": "old"},
		Manifest: manifest, Info: &release.Info{Status: common.StatusDeployed},
	}))
}

func TestHelmFromK0s(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	former, c1 := s.host(t, lab.HostSpec{Name: "former"}), s.host(t, lab.HostSpec{Name: "c1"})
	former.write(t, "/tmp/plain.yaml", plainSecrets)
	former.write(t, configFile, "spec: {api: {extraArgs: {encryption-provider-config: /tmp/plain.yaml}}}")
	c := helmCluster{found(t, former, "controller", "--disable-components=helm,kube-scheduler,kube-controller-manager,metrics-server")}
	equal(t, "whether Charts are defined with Helm off", strings.Contains(c.kubectl(t, "get", "crd"), "charts.helm"), false)
	c.helmLikeK0s(t, helmArchive(t, "notes", "1.0.0"))
	c1.write(t, backupFile, repackAsK0s(t, former.atoll(t, "backup", "--save-path=-")))
	must(t, former.Stop())
	c1.atoll(t, "restore", backupFile, "--config-out", configFile)
	c = helmCluster{found(t, c1, "controller", "--enable-dynamic-config", "--disable-components=kube-scheduler,kube-controller-manager,metrics-server")}
	equal(t, "the revision under a config that lacks the chart", c.awaitDeployed(t, helmNotes, "1.0.0").Status.Revision, 7)

	declare := func(charts string) {
		c.kubectl(t, "patch", "-n", "kube-system", "clusterconfig", "k0s", "--type=merge", "-p",
			"spec: {extensions: {helm: {repositories: [{name: web, url: 'https://127.0.0.1:1', username: me, password: hunter2}], charts: ["+charts+"]}}}")
	}
	declare("{name: notes, chartname: web/notes, version: 1.0.0, namespace: apps, values: 'text: old'}")
	c.await(t, helmNotes, "secretRef")
	taken := c.awaitDeployed(t, helmNotes, "1.0.0")
	equal(t, "the revision under a config that has it", taken.Status.Revision, 7)
	equal(t, "whether the password shows", strings.Contains(fmt.Sprint(taken.Annotations, *taken.Spec.Repository), "hunter2"), false)

	c1.write(t, "/srv/notes.tgz", string(helmArchive(t, "notes", "1.1.0")))
	declare("{name: notes, chartname: /srv/notes.tgz, namespace: apps}")
	equal(t, "the upgrade's revision", c.awaitDeployed(t, helmNotes, "1.1.0").Status.Revision, 8)
	equal(t, "the data", c.field(t, "configmap/notes", ".data"), `{"text":"1.1.0 default"}`)

	declare("")
	c.awaitGone(t, helmNotes, "notes")
	equal(t, "the data after the uninstall", c.field(t, "configmap/notes", ".data"), "")
}
