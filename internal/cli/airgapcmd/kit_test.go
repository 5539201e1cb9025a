package airgapcmd

import (
	"debug/elf"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap"
	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/airgap/needs"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestKitServesTheFileThatItWasMadeFor(t *testing.T) {
	r := airgaptest.NewRegistry(t, nil)
	web, _ := pushApp(t, r, "web:1", amd64, arm64)
	operand, _ := pushApp(t, r, "operand:1", amd64)
	extra, _ := pushApp(t, r, "extra:latest", amd64, arm64)
	files := shopChart(r.Host)
	files["amd64"], files["arm64"] = string(airgaptest.Atoll("amd64")), string(airgaptest.Atoll("arm64"))
	files["vm/Chart.yaml"] = "apiVersion: v2\nname: vm\nversion: 0.1.0"
	isolate(t)
	t.Chdir(airgaptest.Files(t, files))
	archive, err := charts.ReadLocal("shop")
	must(t, err)
	repository := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if request.URL.Path == "/index.yaml" {
			fmt.Fprint(w, "entries: {shop: [{version: 1.2.3, urls: [shop.tgz]}]}")
		} else {
			_, _ = w.Write(archive)
		}
	}))
	text := clusterHead + `  hosts: [{role: single, ssh: {address: 192.0.2.1}}]
  k0s:
    config: {spec: {extensions: {helm: {repositories: [{name: r, url: "` + repository.URL + `", username: me, password: hunter2}],
      charts: [{name: a, chartname: r/shop, version: 1.x, namespace: a, values: "password: hunter2"}]}}}}
---
` + pod("x.test/local:1")
	hosttest.Write(t, "k0sctl.yaml", text)
	hosttest.Write(t, "more.yaml", pod(extra)+`---
{apiVersion: helm.k0sproject.io/v1beta1, kind: Chart, metadata: {name: b, namespace: kube-system},
 spec: {chartName: shop, repository: {configFrom: {secretRef: {name: login}}}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: kube-system}, data: {password: aHVudGVyMg==}, stringData: {url: "`+repository.URL+`"}}`)
	args := []string{"kit", plain, "-f", "more.yaml", "--template", "vm", "--exclude", "x.test/local:1"}

	made := succeeds(t, append(args, "--executable=amd64", "--executable=arm64", "-o", "site.kit")...)
	has(t, made.stderr, "Pod p in more.yaml pulls "+extra+" at every start", operand+" exists for linux/amd64, and not for linux/arm64")
	if succeeds(t, append(args, "--executable=arm64", "--executable=amd64", "-o", "-")...).stdout != read(t, "site.kit") {
		t.Error("the same parts give other bytes")
	}
	lacks(t, read(t, "site.kit"), "hunter2")
	repository.Close()
	r.Server.Close()

	has(t, succeeds(t, "verify", "--platform", arm64, "site.kit").stdout, "format 1", "executables/linux-arm64/atoll", "(shop 1.2.3, ", "templates/vm-0.1.0.tgz", "  "+web, "left out: x.test/local:1")
	fails(t, []string{"verify", "--platform=linux/riscv64", "site.kit"}, "for riscv64 are missing")
	k, err := kit.Open("site.kit")
	must(t, err)
	defer k.Close()
	if _, found := k.Chart(charts.Source{Chart: "shop", Repository: charts.Repository{URL: repository.URL}}.KitName()); !found {
		t.Errorf("the Chart resource's archive is not among %v", k.All(kit.Chart))
	}
	part, _ := k.ForArch(kit.Images, "arm64")
	images, err := io.ReadAll(k.Open(part))
	must(t, err)
	has(t, string(images), airgaptest.Layer("web:1", arm64))
	lacks(t, string(images), airgaptest.Layer("web:1", amd64), operand)

	covers := func(old, replacement string) string {
		file, err := clusterfile.Load(clusterfile.Source{Paths: []string{"-"}, Stdin: strings.NewReader(strings.Replace(text, old, replacement, 1))})
		must(t, err)
		declared, err := needs.OfClusterFile(file)
		must(t, err)
		return fmt.Sprint(airgap.Covers(t.Context(), k, declared))
	}
	has(t, covers("password: hunter2}", "password: changed}"), "[the kit has "+operand+", but not for arm64; keep its pods off those nodes] <nil>")
	has(t, covers("1.x", "2.x"), "the chart a: the kit lacks r/shop 2.x")
	has(t, covers(`"password: hunter2"`, `"tag: '2'"`), "Pod p in the chart a: the kit lacks the image "+r.Host+"/web:2")
	has(t, covers("local:1", "local:2"), "Pod p in the cluster file: the kit lacks the image x.test/local:2")
}

func TestKitTakesOnlyAtoll(t *testing.T) {
	isolate(t)
	t.Chdir(airgaptest.Files(t, map[string]string{
		"atoll": string(airgaptest.Atoll("amd64")), "again": string(airgaptest.Atoll("amd64")) + "!", "script": "#!/bin/sh\n",
		"k0s":   string(airgaptest.Executable("github.com/k0sproject/k0s", "arm64", "v1.37.2")),
		"newer": string(airgaptest.Executable("atoll.dev/atoll/cmd/atoll", "arm64", "v1.38.0")),
	}))
	for file, want := range map[string]string{
		"script": "is not atoll", "k0s": "is github.com/k0sproject/k0s and not atoll", "newer": "give executables of one version",
		"again": "another executable already", "none": "no such file", ".": "is no file",
	} {
		fails(t, []string{"kit", "-o", "site.kit", "--executable=atoll", "--executable", file}, want)
	}
	fails(t, []string{"kit", "--executable=atoll"}, "with -o")
	fails(t, []string{"kit", "-o", "site.kit", "--executable=atoll", "--template=none"}, "--template", "none")
	if _, err := os.Stat("site.kit"); err == nil {
		t.Error("a kit was written")
	}
	has(t, succeeds(t, "kit", "-o", "site.kit", "--executable=atoll").stderr, "no k0sctl.yaml here")
	succeeds(t, "verify", "site.kit")
}

// A kit that is in a safe today must still find its charts and images after an update.
func TestKitOfFormat1ServesItsConfig(t *testing.T) {
	const fixture = "../../airgap/kit/testdata/format1.kit"
	succeeds(t, "verify", fixture)
	k, err := kit.Open(fixture)
	must(t, err)
	defer k.Close()
	config, _, err := v1beta1.Parse("k0s.yaml", []byte("spec: {extensions: {helm: {charts: [{name: shop, chartname: ./shop, namespace: shop}]}}}"))
	must(t, err)
	_, err = airgap.Covers(t.Context(), k, &needs.Declaration{Config: config})
	must(t, err)
}

func TestKitTakesK3sWithItsImages(t *testing.T) {
	isolate(t)
	k3s := append(airgaptest.Executable("k3s", "", ""), "v1.34.5+k3s1"...)
	const machineAt = 18
	k3s[machineAt] = byte(elf.EM_X86_64)
	t.Chdir(airgaptest.Files(t, map[string]string{"atoll": string(airgaptest.Atoll("amd64")), "k3s": string(k3s), "images.zst": "\x28\xb5\x2f\xfd", "images.tar": "text"}))
	args := []string{"kit", "-o", "site.kit", "--executable=atoll"}
	fails(t, append(args, "--k3s=k3s"), "each --k3s needs one --k3s-images")
	fails(t, append(args, "--k3s=k3s", "--k3s-images=images.tar"), "is not compressed with zstd")
	fails(t, append(args, "--k3s=atoll", "--k3s-images=images.zst"), "is no executable of K3s")
	succeeds(t, append(args, "--k3s=k3s", "--k3s-images=images.zst")...)
	has(t, succeeds(t, "verify", "site.kit").stdout, "linux-amd64/k3s", "images/k3s-linux-amd64.tar.zst")
}
