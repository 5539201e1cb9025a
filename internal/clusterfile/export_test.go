package clusterfile

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

//go:embed testdata/secrets.yaml
var secretsFile string

func TestMask(t *testing.T) {
	file := must(loadText(secretsFile, variables{"FIRST": "192.0.2.10", "PORT": "2222", "PASSWORD": "SECRET99 #x"}))(t)
	got := file.Mask("join SECRET99 #x 192.0.2.10 --token=abc API_KEY=(hidden)")
	if want := "join REDACTED 192.0.2.10 --token=REDACTED API_KEY=(hidden)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestExport(t *testing.T) {
	env := variables{"FIRST": "192.0.2.10", "PORT": "2222", "PASSWORD": "SECRET99 #x"}
	original := must(loadText(secretsFile, env))(t)
	export := string(original.Export())
	if leaks := regexp.MustCompile(`SECRET\d+|24242424|p@ss|192\.0\.2\.10`).FindAllString(export, -1); leaks != nil {
		t.Errorf("%q are in\n%s", leaks, export)
	}
	for _, kept := range []string{"# The first host.", "# never runs pods", "NO_PROXY: 192.0.2.0/24", "TZ=UTC", "@proxy.example:3128", "/etc/k0s/join", "value: blue", "colour: green"} {
		if !strings.Contains(export, kept) {
			t.Errorf("%q is not in\n%s", kept, export)
		}
	}

	// The secrets that are in use, in the order of the file.
	var secrets []string
	for _, n := range []int{1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24} {
		secrets = append(secrets, strings.NewReplacer(
			"SECRET06", "SECRET06 and more", "SECRET09", "first = \"SECRET09\"\n  second = $HOME \\n\n",
			"SECRET16", "SECRET16 p@ss", "SECRET23", "anything: SECRET23\n", "SECRET24", "24242424",
		).Replace(fmt.Sprintf("SECRET%02d", n)))
	}
	names := regexp.MustCompile(`ATOLL_\w+`).FindAllString(export, -1)
	if len(names) != len(secrets) {
		t.Fatalf("%d variables for %d secrets: %q", len(names), len(secrets), names)
	}
	for i, name := range names {
		env[name] = secrets[i]
	}
	again := must(loadText(export, env))(t)
	declaration := func(f *File) string {
		return string(must(json.Marshal(f.Cluster))(t)) + string(must(json.Marshal(f.Manifests))(t)) + string(f.ConfigSource())
	}
	if got, want := declaration(again), declaration(original); got != want {
		t.Errorf("the export reads back as\n%s\nand not\n%s", got, want)
	}
	if second := string(again.Export()); second != export {
		t.Errorf("a second export differs:\n%s\n%s", second, export)
	}
	for name, value := range env {
		delete(env, name)
		if _, err := loadText(export, env); err == nil || !strings.Contains(err.Error(), name+" is not set") {
			t.Errorf("without %s: %v", name, err)
		}
		env[name] = value
	}
}
