package e2e

import (
	"fmt"
	"strings"
	"testing"

	helm "atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/lab"
)

const helmConfig = `spec:
  images: {default_pull_policy: Never}
  extensions:
    helm:
      repositories:
        - {name: web, url: "%[1]s", username: %[3]s, password: %[4]s, caFile: %[5]s}
        - {name: registry, url: "oci://%[2]s", username: %[3]s, password: %[4]s, caFile: %[5]s}
      charts:
        - {name: store, chartname: web/store, namespace: apps, order: 2}
        - {name: second, chartname: "oci://%[2]s/charts/notes", version: 2.0.0, namespace: apps, order: 2}
        - {name: first, chartname: web/notes, version: ^1, namespace: apps, order: 1, values: "{text: mine, claim: first}"}
`

func TestHelm(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h, r := s.host(t, lab.HostSpec{Name: "c1"}), s.registry(t, registrySpec{tls: true, login: true})
	r.trust(t, h)
	r.helmPush(t, helmArchive(t, "notes", "2.0.0"), "charts/notes:2.0.0")
	web := r.helmRepository(t, helmArchive(t, "notes", "1.0.0"), helmArchive(t, "notes", "1.1.0"), helmArchive(t, "notes", "2.0.0"), helmArchive(t, "store", "1.0.0"))
	config := fmt.Sprintf(helmConfig, web.url, r.address, registryUser, registryPassword, registryCAFile)
	h.write(t, configFile, config+"        - {name: local, chartname: /srv/notes.tgz, namespace: apps, order: 2}\n")
	h.write(t, "/srv/notes.tgz", string(helmArchive(t, "notes", "1.0.0")))
	h.load(t, "probe.tar")
	c := helmCluster{found(t, h, withPods("controller", "--single")...)}
	const first, second, store, local = helm.ConfigPrefix + "first", helm.ConfigPrefix + "second", helm.ConfigPrefix + "store", helm.ConfigPrefix + "local"

	if !t.Run("KilledInAnInstall", func(t *testing.T) {
		claim := c.awaitClaim(t, "first")
		c.await(t, second, `"waitsFor":"`+first)
		must(t, h.KillDaemon(t.Context()))
		must(t, errorOf(h.WaitDaemon(t.Context())))
		h.start(t, h.DaemonArgs()...)
		awaitHealthy(t, h)
		within(t, helmPatience, func() error { return containing(c.history(t, "first"), "failed pending-install") })
		equal(t, "the history of a higher order", c.history(t, "second"), "")
		c.bind(t, "first")
		c.awaitDeployed(t, first, "1.1.0")
		equal(t, "the claim", c.awaitClaim(t, "first"), claim)
	}) {
		return
	}
	t.Run("EachSource", func(t *testing.T) {
		c.awaitDeployed(t, local, "1.0.0")
		c.awaitDeployed(t, store, "1.0.0")
		equal(t, "the app's version", c.awaitDeployed(t, second, "2.0.0").Status.AppVersion, "app-2.0.0")
		equal(t, "the text", c.field(t, "configmap/first", ".data.text"), "1.1.0 mine")
		equal(t, "the pod's policy", c.field(t, "pod/store-0", ".spec.containers[0].imagePullPolicy"), "Never")
		equal(t, "the hook's policy", c.field(t, "job/store-seed", ".spec.template.spec.containers[0].imagePullPolicy"), "Never")
	})
	t.Run("ChangedArchive", func(t *testing.T) {
		c.kubectl(t, "patch", "-n", "apps", "configmap/local", "-p", `{"data":{"text":"by hand"}}`)
		h.write(t, "/srv/notes.tgz", string(helmArchive(t, "notes", "1.2.0")))
		c.awaitDeployed(t, local, "1.2.0")
		equal(t, "the text", c.field(t, "configmap/local", ".data.text"), "1.2.0 default")
	})
	t.Run("RestartWithoutRepositories", func(t *testing.T) {
		r.stop(t)
		asked := web.requests.Load()
		// A status that comes back shows that the new leader has looked at the release.
		c.kubectl(t, "patch", "-n", "kube-system", "chart", first, second, store, "--subresource=status", "--type=merge", "-p", `{"status":{"deployedGeneration":null}}`)
		h.write(t, configFile, config)
		h.restart(t)
		awaitHealthy(t, h)
		c.awaitGone(t, local, "local")
		equal(t, "the removed chart's object", c.field(t, "configmap/local", ".data.text"), "")
		revisions := fmt.Sprint(c.awaitDeployed(t, first, "1.1.0").Status.Revision, c.awaitDeployed(t, second, "2.0.0").Status.Revision, c.awaitDeployed(t, store, "1.0.0").Status.Revision)
		equal(t, "the revisions", revisions, "2 1 1")
		equal(t, "the requests", web.requests.Load(), asked)
	})
	t.Run("Kit", func(t *testing.T) {
		source := charts.Source{Chart: "oci://" + r.address + "/charts/notes", Version: "2.0.0"}
		h.write(t, charts.KitDir(dataDir+"/helmhome")+"/"+source.KitName(), string(helmArchive(t, "notes", "2.0.0+kit")))
		c.awaitDeployed(t, second, "2.0.0+kit")
	})
	t.Run("NoPasswordShows", func(t *testing.T) {
		shown := c.kubectl(t, "get", "charts,configmaps", "-A", "-o", "yaml") + h.log(t)
		must(t, containing(shown, "secretRef"))
		equal(t, "whether the password shows", strings.Contains(shown, registryPassword), false)
	})
}

func TestHelmFailures(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h, r := s.host(t, lab.HostSpec{Name: "c1"}), s.registry(t, registrySpec{tls: true, login: true})
	web := r.helmRepository(t, helmArchive(t, "notes", "1.0.0"))
	for _, name := range []string{"notes", "store"} {
		h.write(t, "/srv/"+name+".tgz", string(helmArchive(t, name, "1.0.0")))
	}
	h.load(t, "probe.tar")
	c := helmCluster{found(t, h, withPods("controller", "--single")...)}
	c.apply(t, "store", "chartName: /srv/store.tgz")

	t.Run("SecretRef", func(t *testing.T) {
		secret := func(password string) string {
			return fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: web}\nstringData: {url: %q, username: %s, password: %s, ca.crt: %q}", web.url, registryUser, password, r.ca)
		}
		c.put(t, secret("wrong"))
		c.apply(t, "own", "chartName: web/notes, repository: {url: 'https://192.0.2.200:1', configFrom: {secretRef: {name: web, namespace: default}}}")
		c.await(t, "own", "401 Unauthorized")
		c.awaitWarning(t, "chart kube-system/own", "username and password")
		c.put(t, secret(registryPassword))
		c.awaitDeployed(t, "own", "1.0.0")
	})
	t.Run("FailedInstallKeepsItsClaim", func(t *testing.T) {
		c.apply(t, "slow", "chartName: /srv/notes.tgz, timeout: 1s, values: 'claim: slow'")
		claim := c.awaitClaim(t, "slow")
		c.await(t, "slow", `"status":"failed"`, "PersistentVolumeClaim/apps/slow not ready")
		c.bind(t, "slow")
		c.awaitDeployed(t, "slow", "1.0.0")
		equal(t, "the claim", c.awaitClaim(t, "slow"), claim)
	})
	t.Run("FailedUpgradeKeepsAClaimThatItDrops", func(t *testing.T) {
		claim := c.awaitClaim(t, "slow")
		c.apply(t, "slow", "chartName: /srv/notes.tgz, timeout: 3s, values: '{claim: other, text: new}'")
		c.await(t, "slow", "rolled back", `"status":"deployed"`)
		equal(t, "the text", c.field(t, "configmap/slow", ".data.text"), "1.0.0 default")
		equal(t, "the claim", c.awaitClaim(t, "slow"), claim)
	})
	t.Run("RollbackFreesAStatefulSet", func(t *testing.T) {
		c.awaitDeployed(t, "store", "1.0.0")
		c.apply(t, "store", "chartName: /srv/store.tgz, timeout: 10s, values: '{image: atoll.test/missing:1, pullPolicy: Never}'")
		c.await(t, "store", "rolled back", "StatefulSet/apps/store not ready", `"status":"deployed"`)
		equal(t, "the history", c.history(t, "store"), "superseded failed deployed")
		equal(t, "the pod", c.field(t, "pod/store-0", ".spec.containers[0].image}{.status.containerStatuses[0].ready"), probeImage+"true")
		c.awaitWarning(t, "chart kube-system/store", "rolled back")
	})
	t.Run("AnEditEndsTheWait", func(t *testing.T) {
		c.apply(t, "typo", "chartName: /srv/notes.tgz, values: 'claim: never'")
		claim := c.awaitClaim(t, "never")
		c.apply(t, "typo", "chartName: /srv/notes.tgz")
		c.awaitDeployed(t, "typo", "1.0.0")
		equal(t, "the history", c.history(t, "typo"), "failed deployed")
		equal(t, "the claim", c.awaitClaim(t, "never"), claim)
	})
	t.Run("WithoutForce", func(t *testing.T) {
		c.apply(t, "shy", "chartName: /srv/notes.tgz, forceUpgrade: false")
		c.awaitDeployed(t, "shy", "1.0.0")
		c.kubectl(t, "patch", "-n", "apps", "configmap/shy", "-p", `{"data":{"text":"by hand"}}`)
		c.apply(t, "shy", "chartName: /srv/notes.tgz, forceUpgrade: false, values: 'text: new'")
		c.await(t, "shy", "conflict")
		equal(t, "the text", c.field(t, "configmap/shy", ".data.text"), "by hand")
		c.apply(t, "shy", "chartName: /srv/notes.tgz, forceUpgrade: true, values: 'text: new'")
		c.awaitDeployed(t, "shy", "1.0.0")
		equal(t, "the text", c.field(t, "configmap/shy", ".data.text"), "1.0.0 new")
	})
	t.Run("UninstallWithoutItsDefinition", func(t *testing.T) {
		c.kubectl(t, "delete", "crd", "notes.atoll.test")
		c.kubectl(t, "delete", "-n", "kube-system", "chart", "own", "--wait=false")
		c.awaitGone(t, "own", "own")
		equal(t, "its object", c.field(t, "configmap/own", ".data.text"), "")
	})
}
