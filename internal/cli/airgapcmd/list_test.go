package airgapcmd

import (
	"strings"
	"testing"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

func pod(image string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: c, image: '" + image + "'}]}\n"
}

func wantList(t *testing.T, got result, want ...string) {
	t.Helper()
	must(t, got.err)
	if strings.Join(strings.Fields(got.stdout), "\n") != strings.Join(want, "\n") {
		t.Errorf("the list is\n%swant\n%s", got.stdout, strings.Join(want, "\n"))
	}
}

func TestListOfManifests(t *testing.T) {
	isolate(t)
	const pinned = "x.test/pinned@sha256:0000000000000000000000000000000000000000000000000000000000000000"
	dir := airgaptest.Files(t, map[string]string{
		"a.yaml": "# nothing\n---\n" + pod("nginx") + `---
apiVersion: batch/v1
kind: CronJob
metadata: {name: j, annotations: {atoll.dev/images: "x.test/declared:1, x.test/declared:2"}}
spec: {jobTemplate: {spec: {template: {spec: {
  initContainers: [{image: x.test/init:1}], containers: [{image: "` + strings.Replace(pinned, "@", ":1@", 1) + `"}],
  volumes: [{name: v, image: {reference: x.test/volume:1}}]}}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {image: x.test/not-one:1}}`,
		"below/b.json":  `{"apiVersion": "v1", "kind": "List", "items": [{"kind": "Custom", "spec": {"pod": {"containers": [{"image": "x.test/custom:1"}]}}}]}`,
		"below/c.yml":   "\ufeff" + strings.ReplaceAll(pod("x.test/windows:1"), "\n", "\r\n"),
		"README.md":     "no manifest",
		".git/old.yaml": pod("x.test/hidden:1"),
	})
	wantList(t, runIn(t.Context(), pod("x.test/piped:1"), "list-images", "--all", "--platform=linux/arm64", "--data-dir=/x", "-f", dir, "-f", "-"),
		"docker.io/library/nginx:latest", "x.test/custom:1", "x.test/declared:1", "x.test/declared:2", "x.test/init:1", pinned, "x.test/piped:1", "x.test/volume:1", "x.test/windows:1")

	wantList(t, succeeds(t, "list-images"))
	hosttest.Write(t, "empty.yaml", "")
	has(t, succeeds(t, "list-images", "-f", dir, "-f=empty.yaml").stderr, "empty.yaml holds no object")
	hosttest.Write(t, "broken.yaml", pod("a")+"---\nkind: Secret\nstringData: {password: hunter2\n")
	hosttest.Write(t, "values.yaml", "password: hunter2")
	hosttest.Write(t, "text.yaml", "hunter2")
	lacks(t, fails(t, []string{"list-images", "-f=broken.yaml", "-f=values.yaml", "-f=text.yaml", "-f=none.yaml", "-f", t.TempDir()},
		"broken.yaml:7: ", "values.yaml:1: this is no", "text.yaml:1: this is no", "none.yaml: no such file", "holds no .yaml"), "hunter2")
	hosttest.Write(t, "bad.yaml", pod("${IMAGE}"))
	fails(t, []string{"list-images", "-f=bad.yaml"}, "Pod p in bad.yaml", "is not an image's name")
	fails(t, []string{"list-images", "-c=none.yaml"}, "none.yaml")
}

func shopChart(registry string) map[string]string {
	return map[string]string{
		"shop/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.2.3\nannotations: {atoll.dev/images: " + registry + "/operand:1}\n" +
			"dependencies: [{name: extra, version: 1.0.0, condition: extra.enabled}]",
		"shop/values.yaml":             "tag: '1'\nextra: {enabled: false}",
		"shop/templates/off.yaml":      "# nothing but a comment\n---\n",
		"shop/templates/pod.yaml":      pod(registry + "/web:{{ .Values.tag }}"),
		"shop/charts/extra/Chart.yaml": "apiVersion: v2\nname: extra\nversion: 1.0.0\nannotations: {atoll.dev/images: " + registry + "/extra:1}",
	}
}

func TestListOfCharts(t *testing.T) {
	isolate(t)
	files := shopChart("x.test")
	files["k0s.yaml"] = "spec: {extensions: {helm: {charts: [{name: a, chartname: ./shop, namespace: a}]}}}"
	files["more.yaml"] = strings.Replace(files["k0s.yaml"], "namespace: a", `namespace: a, values: "{tag: '2', extra: {enabled: true}}"`, 1)
	files["lost.yaml"] = strings.Replace(files["k0s.yaml"], "./shop", "./lost", 1)
	dir := airgaptest.Files(t, files)
	wantList(t, succeeds(t, "list-images", "-c", dir+"/k0s.yaml"), "x.test/operand:1", "x.test/web:1")
	wantList(t, succeeds(t, "list-images", "-c", dir+"/more.yaml"), "x.test/extra:1", "x.test/operand:1", "x.test/web:2")
	fails(t, []string{"list-images", "-c", dir + "/lost.yaml"}, "the chart a: ", "lost")
}

const clusterHead = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nmetadata: {name: site}\nspec:\n"

func TestListOfAClusterFile(t *testing.T) {
	isolate(t)
	t.Setenv("TAG", "7")
	files := shopChart("x.test")
	files["stack/pod.yml"] = pod("x.test/stack:1")
	dir := airgaptest.Files(t, files)
	text := clusterHead + `  hosts:
  - role: controller
    ssh: {address: 192.0.2.1}
    files:
    - {src: stack, dstDir: /var/lib/k0s/manifests/stack}
    - {src: shop, dstDir: /opt/shop}
    - {src: only-at-the-site.tar, dstDir: /opt}
    - {src: "https://x.test/remote.yaml", dstDir: /var/lib/k0s/manifests/remote}
    - {dst: /var/lib/k0s/manifests/inline/pod.yaml, data: "{kind: Pod, spec: {containers: [{image: x.test/inline:1}]}}"}
  k0s:
    config: {spec: {extensions: {helm: {charts: [{name: a, chartname: /opt/shop, namespace: a}]}}}}
---
` + pod("x.test/carried:${TAG}") + `---
apiVersion: helm.k0sproject.io/v1beta1
kind: Chart
metadata: {name: b, namespace: kube-system}
spec: {chartName: /opt/shop, namespace: b, values: "tag: '3'"}
`
	hosttest.Write(t, dir+"/k0sctl.yaml", text)
	got := succeeds(t, "list-images", "-c", dir+"/k0sctl.yaml")
	want := []string{"x.test/carried:7", "x.test/inline:1", "x.test/operand:1", "x.test/stack:1", "x.test/web:1", "x.test/web:3"}
	wantList(t, got, want...)
	has(t, got.stderr, "remote.yaml comes from a URL")
	t.Chdir(dir)
	wantList(t, runIn(t.Context(), text, "list-images", "-c", "-"), want...)
	has(t, runIn(t.Context(), strings.Replace(text, "src: stack", "src: lost", 1), "list-images", "-c", "-").err.Error(), "spec.hosts[0].files[0]", "lost")
}
