package charts

import (
	"bytes"
	"compress/gzip"
	"io"
	"regexp"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestFromConfigFindsTheRepository(t *testing.T) {
	helm := v1beta1.Helm{Repositories: []v1beta1.HelmRepository{
		{Name: "web", URL: "https://a.example/stable", Username: "web"},
		{Name: "team", URL: "oci://a.example/team", Username: "team"},
		{Name: "deep", URL: "oci://a.example/team/deep/", Username: "deep"},
	}}
	for name, user := range map[string]string{
		"web/app": "web", "https://a.example/stable/app.tgz": "web", "http://a.example/stable/app.tgz": "", "web/app.tgz": "", "/web/app": "",
		"oci://a.example/team/deep/app": "deep", "oci://a.example/team/deeper": "team", "oci://a.example/other": "team",
		"oci://a.example:5000/team/app": "", "oci://own:word@a.example/team/app": "own",
	} {
		source, err := FromConfig(helm, v1beta1.HelmChart{ChartName: name})
		if must(t, err); source.Repository.Username != user || strings.Contains(source.Chart, "word") {
			t.Errorf("%s is fetched as %s by %q, want %q", name, source.Chart, source.Repository.Username, user)
		}
	}
	_, err := FromConfig(helm, v1beta1.HelmChart{ChartName: "shop/app"})
	hosttest.WantError(t, err, `no repository is named "shop"`)
}

func TestKitName(t *testing.T) {
	plain := Source{"r/app", "1.0.0", Repository{URL: "https://a.example"}}
	// Kits that exist have this name.
	if got := plain.KitName(); got != "app-48d1e11c88a102a7.tgz" {
		t.Errorf("the name is now %s", got)
	}
	if secret := (Source{"r/app", "1.0.0", Repository{URL: "https://me:a@a.example/?token=b", Password: "c", CAFile: "/d"}}); secret.KitName() != plain.KitName() {
		t.Error("credentials change the name")
	}
	seen := map[string]bool{}
	for _, s := range []Source{
		plain, {"r/app", "1.0.1", plain.Repository}, {"r/app", "1.0.0", Repository{URL: "https://b.example"}}, {Chart: "/a/app.tgz"}, {Chart: "/b/app.tgz"},
		{Chart: "../.."}, {Chart: "/"}, {Chart: "/ä $(x)/-'; .tgz"}, {Chart: "/" + strings.Repeat("a", 300)}, {Chart: "oci://a.example/app:1@sha256:ab"},
	} {
		if name := s.KitName(); seen[name] || !regexp.MustCompile(`^\w[\w-]{0,80}\.tgz$`).MatchString(name) {
			t.Errorf("%s has the name %q", s, name)
		}
		seen[s.KitName()] = true
	}
}

func TestDigestIsOfTheFiles(t *testing.T) {
	digest := func(archive []byte) string {
		sum, err := Digest(archive)
		must(t, err)
		return sum
	}
	first := packed(t, "1.0.0", "values.yaml", "a: 1")
	var again bytes.Buffer
	plain, err := gzip.NewReader(bytes.NewReader(first))
	must(t, err)
	zipper := gzip.NewWriter(&again)
	zipper.Comment = "packed again"
	_, err = io.Copy(zipper, plain)
	must(t, err)
	must(t, zipper.Close())
	if digest(first) != digest(again.Bytes()) || digest(first) == digest(packed(t, "1.0.0", "values.yaml", "a: 2")) {
		t.Error("the digest does not follow the content")
	}
}

func TestCouldGive(t *testing.T) {
	for source, want := range map[[2]string]bool{
		{"r/app", ""}: true, {"r/app", "^1"}: true, {"r/app", "1.2.4"}: false, {"r/other", ""}: false, {"/any.tgz", "9"}: true,
		{"oci://a.example:5000/app", "1.2.3"}: true, {"oci://a.example/app:1.2.3", ""}: true, {"oci://a.example/app:1.2.4", ""}: false,
	} {
		if got := (Source{Chart: source[0], Version: source[1]}).CouldGive("app", "1.2.3"); got != want {
			t.Errorf("%s: %v", source, got)
		}
	}
}

func TestRender(t *testing.T) {
	pod := func(name, hook string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", annotations: {helm.sh/hook: '" + hook + "'}}}"
	}
	archive := packed(t, "1.0.0",
		"values.yaml", "{a: default, b: default}", "crds/crd.yaml", "kind: CustomResourceDefinition",
		"templates/hook.yaml", pod("migrate", "pre-upgrade"), "templates/test.yaml", pod("only-a-test", "test"),
		"templates/map.yaml", `kind: ConfigMap
data: {{ .Release.Namespace }}/{{ .Release.Name }} {{ required "give a" .Values.a }} {{ .Values.b }} {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}`)
	manifests, err := Render(archive, Release{Name: "shop", Namespace: "site", Values: "a: mine"})
	must(t, err)
	hosttest.WantText(t, string(manifests), "CustomResourceDefinition", "name: migrate", "site/shop mine default true")
	if bytes.Contains(manifests, []byte("only-a-test")) {
		t.Error("a test was rendered")
	}
	for values, says := range map[string]string{"a: null": "give a", "- a": "not a YAML mapping"} {
		_, err = Render(archive, Release{Name: "shop", Values: values})
		hosttest.WantError(t, err, says)
	}
}
