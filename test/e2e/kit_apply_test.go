package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap/airgaptest"
)

const (
	kitImagesFile = dataDir + "/images/atoll-kit.tar"
	kitChartsDir  = dataDir + "/helmhome/kit"
)

// kitSite is a desk that can reach a registry, and two machines that never ask it.
type kitSite struct {
	desk
	registry           *registry
	controller, worker host
}

// publish pushes one version of an image, and of a chart that runs it.
func (k kitSite) publish(t *testing.T, version, archive string) {
	image := k.registry.push(t, archive, "shop/web:"+version)
	chart, err := charts.ReadLocal(airgaptest.Files(t, map[string]string{
		"Chart.yaml": "apiVersion: v2\nname: shop\nversion: " + version,
		"templates/web.yaml": `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: web, image: "` + image + `"}]}}}}`,
	}))
	must(t, err)
	artifact, err := mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json"),
		static.NewLayer(chart, "application/vnd.cncf.helm.chart.content.v1.tar+gzip"))
	must(t, err)
	k.registry.put(t, artifact, "charts/shop:"+version)
}

func (k kitSite) declareChart(t *testing.T, version string) {
	k.declare(t, []string{entry(k.controller, "controller", "k0sBinaryPath: /nowhere"), entry(k.worker, "worker", flags())}, fmt.Sprintf(
		"  k0s: {config: {spec: {extensions: {helm: {charts: [{name: shop, namespace: default, chartname: 'oci://%s/charts/shop', version: %s}]}}}}}",
		k.registry.address, version))
}

func (k kitSite) pack(t *testing.T, file string, more ...string) {
	k.atoll(t, append([]string{"airgap", "kit", "-c", clusterFile, "--ca-file", registryCAFile, "--registries-config", registryAuthFile, "-o", "/root/" + file}, more...)...)
}

func (k kitSite) awaitWeb(t *testing.T, version string) {
	t.Helper()
	eventually(t, func() error {
		pods, _ := k.controller.try(t, "kubectl", "get", "pods", "-o", "jsonpath={range .items[*]}{.spec.containers[0].image} {.status.phase};{end}")
		return unless(pods == k.registry.address+"/shop/web:"+version+" Running;", "the pods are %q", pods)
	})
}

func TestApplyFromAKit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	k := kitSite{desk: s.desk(t), registry: s.registry(t, registrySpec{tls: true, login: true})}
	k.controller, k.worker = s.machine(t, machineSpec("c1", "192.0.2.3")), s.machine(t, machineSpec("w1", "192.0.2.4"))
	k.registry.trust(t, k.host)
	for version, archive := range map[string]string{"1.0.0": "probe.tar", "2.0.0": "nginx.tar"} {
		k.publish(t, version, archive)
		k.declareChart(t, version)
		k.pack(t, version+".kit")
	}
	k.declareChart(t, "1.0.0")
	must(t, k.WriteFile("/root/foreign", airgaptest.Atoll("riscv64"), 0o755))
	k.pack(t, "foreign.kit", "--executable=/root/foreign", "--exclude="+k.registry.address+"/shop/web:1.0.0")
	k.registry.stop(t)
	must(t, containing(k.atoll(t, "airgap", "verify", "/root/1.0.0.kit"), "executables/linux-"+runtime.GOARCH+"/atoll", "(shop 1.0.0, ", "/shop/web:1.0.0", "is whole"))
	with := func(kit string, more ...string) []string { return append([]string{"apply", "--kit", kit}, more...) }
	hosts := []host{k.controller, k.worker}

	k.sh(t, `head -c 100000000 /root/1.0.0.kit >/root/cut.kit`)
	k.fails(t, with("cut.kit"), "nothing was changed", "/atoll is truncated", ".tar is missing", "copy it again")
	k.fails(t, with("2.0.0.kit"), "the kit lacks oci://"+k.registry.address+"/charts/shop 1.0.0", "atoll airgap kit")
	k.fails(t, with("foreign.kit"), "the kit is for riscv64", "--executable")
	k.says(t, with("1.0.0.kit", "--dry-run"), "upload "+kitImagesFile, "upload "+kitChartsDir+"/shop-", "the executable comes from the kit")
	blank(t, hosts...)

	k.says(t, with("1.0.0.kit"))
	k.awaitWeb(t, "1.0.0")
	const delivered = `ls /var/lib/k0s/images /var/lib/k0s/helmhome/kit 2>/dev/null | grep -v '^/' | sed 's/-[0-9a-f]*.tgz$//' | xargs`
	equal(t, "what the controller got", k.controller.sh(t, delivered), "shop")
	equal(t, "what the worker got", k.worker.sh(t, delivered), "atoll-kit.tar")
	check := untouched(t, hosts...)
	if said := k.says(t, with("1.0.0.kit"), "nothing was changed"); strings.Contains(said, "uploading") {
		t.Error("the second apply uploads")
	}
	check()

	k.declareChart(t, "2.0.0")
	k.says(t, with("2.0.0.kit", "--dry-run"), "replace "+kitImagesFile, "remove "+kitChartsDir+"/shop-")
	k.says(t, with("2.0.0.kit"))
	k.awaitWeb(t, "2.0.0")
	equal(t, "what the controller has after a newer kit", k.controller.sh(t, delivered), "shop")
	if pinned := k.worker.atoll(t, "ctr", "images", "list", "--quiet", `labels."io.cri-containerd.pinned"==pinned`); strings.Contains(pinned, "web:1.0.0") || !strings.Contains(pinned, "web:2.0.0") {
		t.Errorf("the pinned images are:\n%s", pinned)
	}

	k.write(t, clusterFile, strings.Replace(k.read(t, clusterFile), ", k0sBinaryPath: /nowhere", "", 1))
	k.changesNothing(t, hosts...)
	equal(t, "what the controller has after an apply without a kit", k.controller.sh(t, delivered), "shop")
}
