package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/lab"
)

// As k0s's manual has them: a namespace on what has none, a day in the plural, and a plan for k0s itself.
const (
	manualsUpdateConfig = `{apiVersion: autopilot.k0sproject.io/v1beta2, kind: UpdateConfig, metadata: {name: nightly, namespace: default}, spec: {
  channel: edge_release, updateServer: 'https://192.0.2.99/', upgradeStrategy: {type: periodic, periodic: {days: [Tuesdays, Wednesday], startTime: '13:00', length: 2h}}}}`
	manualsCommand = `{k0supdate: {version: v1.37.1+k0s.0, platforms: {linux-amd64: {url: 'https://192.0.2.99/k0s'}}, targets: {
  controllers: {discovery: {static: {nodes: [ip-192-0-2-1]}}},
  workers: {limits: {concurrent: 5}, discovery: {selector: {labels: environment=staging, fields: metadata.name=worker2}}}}}}`
)

// TestUpdateFromAKit has a lone node follow a server whose only file is a kit.
func TestUpdateFromAKit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lone, server, next := s.host(t, lab.HostSpec{Name: "lone"}), s.host(t, lab.HostSpec{Name: "server"}), laterBuild(t, "next")
	lone.load(t, "probe.tar")
	c := found(t, lone, withPods("controller", "--single")...)
	c.run(t, probePod("one", lone))
	pods, first := workload(t, lone), strings.TrimSpace(lone.atoll(t, "version"))
	follows := func(t *testing.T, spec string, parts ...string) {
		t.Helper()
		c.applyYAML(t, "{apiVersion: autopilot.k0sproject.io/v1beta2, kind: UpdateConfig, metadata: {name: site, finalizers: ["+v1beta2.UpdateConfigFinalizer+"]}, spec: {"+spec+"}}")
		eventually(t, func() error {
			table, _ := lone.try(t, "kubectl", "get", "updateconfig", "site")
			return containing(table, parts...)
		})
	}
	from := fmt.Sprintf("updateServer: '%s', ", server.url(8180, "/"))
	step := steps(t)

	step("AdmitsWhatK0sDoes", func(t *testing.T) {
		c.replacePlan(t, manualsCommand)
		equal(t, "the hosts", hostStates(c.awaitPlan(t, v1beta2.IncompleteTargets).Commands[0]), "ip-192-0-2-1:SignalMissingNode")
		c.kubectl(t, "delete", "plan", "autopilot")
		lone.write(t, "/tmp/good.yaml", manualsUpdateConfig)
		c.kubectl(t, "apply", "--dry-run=server", "-f", "/tmp/good.yaml")
		lone.write(t, "/tmp/bad.yaml", strings.Replace(manualsUpdateConfig, "Tuesdays", "Tuesdy", 1))
		refusal, _ := lone.try(t, "kubectl", "apply", "--dry-run=server", "-f", "/tmp/bad.yaml")
		must(t, containing(refusal, "periodic.days[0]", `"Tuesdy"`, "tuesday"))
		must(t, containing(c.kubectl(t, "get", "controlnode", "lone", "-o", "yaml"), "k0sVersion: "+first, "mode: controller+worker", "address: "+lone.Address().String()))
	})

	step("SaysWhyNothingComes", func(t *testing.T) {
		follows(t, "channel: stable", "Invalid", "no server is contacted")
		follows(t, from+"upgradeStrategy: {type: periodic}", "CheckFailed", "connection refused")
		lone.awaitStatus(t, "the UpdateConfig site brings no updates")
	})

	step("WaitsForTheWindow", func(t *testing.T) {
		registry := s.registry(t, registrySpec{tls: true})
		registry.trust(t, server)
		image := registry.push(t, "nginx.tar", "shop/web:2")
		must(t, server.WriteFile("/tmp/next", next.content, 0o755))
		server.write(t, "/srv/updates/README", "not served")
		server.atoll(t, "airgap", "kit", "--ca-file", registryCAFile, "--executable", "/tmp/next", "--image", image, "-o", "/srv/updates/site.kit")
		registry.stop(t)
		server.start(t, "update", "serve", "/srv/updates")
		server.awaitPage(t, server.url(8180, "/stable/index.yaml"), "version: "+next.version, "atoll-"+next.version+".tar")
		// The lab's hosts have no time zone.
		day := time.Now().UTC().Add(48 * time.Hour).Weekday().String()
		follows(t, from+"upgradeStrategy: {periodic: {days: ["+day+"s]}}", "Available", next.version, "the window opens on "+day[:3])
		must(t, containing(lone.atoll(t, "update", "status"), "UpdateConfig site: Available", "There is no plan"))
	})

	step("UpdatesWithoutADrain", func(t *testing.T) {
		follows(t, from+"upgradeStrategy: {periodic: {length: 48h}}", "Planned")
		status := c.awaitPlan(t, v1beta2.Completed)
		equal(t, "the progress", status.Progress, "2/2")
		c.awaitSettled(t, next.version, lone)
		sameWorkload(t, pods, lone)
		must(t, containing(lone.atoll(t, "ctr", "images", "ls"), "/shop/web:2"))
		must(t, containing(lone.atoll(t, "update", "status"), "from "+first+" to "+next.version, "Backup: lone:"+dataDir+"/backups/atoll_"))
		follows(t, from+"upgradeStrategy: {cron: '@every 1s'}", "UpToDate")
		c.kubectl(t, "delete", "updateconfig", "site")
	})
}
