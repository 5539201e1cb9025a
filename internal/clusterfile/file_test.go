package clusterfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// minimal has six lines, and ends inside its only host.
const minimal = `apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
spec:
  hosts:
  - role: controller
    ssh: {address: c1}
`

const configHeader = "apiVersion: k0s.k0sproject.io/v1beta1\nkind: clusterconfig\n"

type variables map[string]string

func (v variables) lookup(name string) (string, bool) {
	value, set := v[name]
	return value, set
}

func loadText(text string, env variables) (*File, error) {
	return Load(Source{Paths: []string{"-"}, Stdin: strings.NewReader(text), LookupEnv: env.lookup, KubernetesMinor: "1.37"})
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// inDir makes a directory with these files the working directory.
func inDir(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func wantLines(t *testing.T, err error, starts ...string) {
	t.Helper()
	if err == nil || !slices.EqualFunc(strings.Split(err.Error(), "\n"), starts, strings.HasPrefix) {
		t.Errorf("got %v\nwant %q", err, starts)
	}
}

func TestFindsFiles(t *testing.T) {
	manifest := func(name string) string { return "{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}" }
	inDir(t, map[string]string{
		"k0sctl.yml": minimal, "more/b.yaml": manifest("b"), "more/a/a.yml": manifest("a"),
		"more/.git/x.yaml": "[", "more/notes.txt": "[", "none/notes.txt": "",
	})
	for paths, want := range map[string]string{
		"": "", "k0sctl.yml more": "ab", ". ./k0sctl.yml": "ab", "more/b.yaml **/*.yml": "ba", "k0sctl.yml more/*.yaml": "b",
	} {
		got := ""
		for _, m := range must(Load(Source{Paths: strings.Fields(paths)}))(t).Manifests {
			got += m.GetName()
		}
		if got != want {
			t.Errorf("%q: got manifests %q, want %q", paths, got, want)
		}
	}
	_, err := Load(Source{Paths: []string{"absent.yaml", "none", "*.json"}})
	wantLines(t, err, "cannot read the cluster file", "none holds or matches no", "*.json holds or matches no")
	t.Chdir("none")
	_, err = Load(Source{})
	wantLines(t, err, "there is no k0sctl.yaml")
}

func TestDocuments(t *testing.T) {
	text := strings.Replace(minimal, "kind: Cluster", "kind: ClusterConfig", 1) +
		"---\n---\n{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: db}, spec: {mode: 0644, text: '0644', a: yes, b: 'yes'}}\n"
	f := must(loadText(text, nil))(t)
	got := string(must(f.Manifests[0].MarshalJSON())(t))
	if f.HasK0sConfig() || f.ConfigSource() != nil || f.K0sConfig().Spec.API.Port != 6443 || !strings.Contains(got, `{"a":true,"b":"yes","mode":420,"text":"0644"}`) {
		t.Errorf("got %s and %s", f.ConfigSource(), got)
	}
	for text, want := range map[string]string{
		"":                          "standard input: no document declares a cluster",
		minimal + "---\n" + minimal: "standard input:8: a second cluster",
		minimal + "---\na: b":       "standard input:8: this document has no apiVersion",
		minimal + "---\n{apiVersion: v1, kind: Pod}":                               "standard input:8: an object to apply needs",
		minimal + "---\n{apiVersion: v1, kind: Pod, metadata: {name: a, name: b}}": "standard input:8: metadata.name: is given twice, first on line 8",
		minimal + "  k0s: {config: {spec: {network: {podCIDR: a}}}}":               "standard input:7: spec.k0s.config.spec.network.podCIDR",
		strings.Replace(minimal, "v1beta1", "v1", 1):                               "standard input:1: apiVersion",
		strings.Replace(minimal, "kind: Cluster", "kind: Clustr", 1):               "standard input:2: kind",
		minimal + "---\n" + configHeader + "spec: {api: {address: '2001:db8::1'}}": "standard input:10: spec.api.address: is IPv6, but pods reach the API over IPv4",
	} {
		_, err := loadText(text, nil)
		wantLines(t, err, want)
	}
}

func TestMergesConfigsAcrossFiles(t *testing.T) {
	inDir(t, map[string]string{
		"a.yaml":   minimal + "  k0s:\n    config:\n      spec:\n        api: {port: 1000, sans: [a]}\n",
		"b.yaml":   configHeader + "x-port: &port 2000\nspec:\n  API:\n    port: *port\n  network: {podCIDR: 172.20.0.0/16}\n",
		"bad.yaml": configHeader + "spec:\n  api:\n    prot: 1\n    k0sApiPort: 1\n    k0sApiPort: 2\n",
	})
	f := must(Load(Source{Paths: []string{"a.yaml", "b.yaml"}}))(t)
	if spec := f.K0sConfig().Spec; spec.API.Port != 2000 || len(spec.API.SANs) != 1 || spec.Network.PodCIDR != "172.20.0.0/16" {
		t.Errorf("got %+v", spec)
	}
	if len(f.Notices) != 1 || !strings.HasPrefix(f.Notices[0].String(), "a.yaml:10: spec.k0s.config.spec.API.port: has no effect: b.yaml:") {
		t.Errorf("got %v", f.Notices)
	}
	for path, line := range map[yamldoc.Path]string{
		"spec.hosts[0].ssh.address": "a.yaml:6", "spec.hosts[0].privateAddress": "a.yaml:5",
		"spec.k0s.config.spec.api.sans": "a.yaml:10", "spec.k0s.config.spec.network.podCIDR": "b.yaml:7",
	} {
		if got := f.Where(path); got != line+": "+string(path) {
			t.Errorf("got %s, want %s", got, line)
		}
	}
	if again := must(loadText(string(f.Export()), nil))(t); string(again.ConfigSource()) != string(f.ConfigSource()) {
		t.Errorf("the export has\n%s\nand not\n%s", again.ConfigSource(), f.ConfigSource())
	}
	_, err := Load(Source{Paths: []string{"a.yaml", "bad.yaml"}})
	wantLines(t, err, "bad.yaml:5: spec.k0s.config.spec.api.prot", "bad.yaml:7: spec.k0s.config.spec.api.k0sApiPort: is given twice, first on line 6")
}

func TestResolvesLocalPaths(t *testing.T) {
	dir := inDir(t, map[string]string{"here": "", "site/c.yaml": strings.Replace(minimal, "c1}", "c1, keyPath: ~/id, bastion: {address: b, keyPath: key}}", 1) +
		"    k0sBinaryPath: ../bin/atoll\n    files: [{src: a/*}, {src: 'https://a/b'}]\n  - {role: worker, openSSH: {address: w, configPath: here}}\n"})
	f := must(Load(Source{Paths: []string{"site/c.yaml"}, LookupEnv: variables{"HOME": "/home/ops"}.lookup}))(t)
	c, w := f.Cluster.Spec.Hosts[0], f.Cluster.Spec.Hosts[1]
	got := []string{c.SSH.KeyPath, c.SSH.Bastion.KeyPath, c.K0sBinaryPath, c.Files[0].Src, c.Files[1].Src, w.OpenSSH.ConfigPath}
	if want := []string{"/home/ops/id", dir + "/site/key", dir + "/bin/atoll", dir + "/site/a/*", "https://a/b", dir + "/here"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if export := string(f.Export()); strings.Contains(export, dir) || strings.Contains(export, "/home/ops") {
		t.Errorf("the export has resolved paths:\n%s", export)
	}
}

func TestNew(t *testing.T) {
	cluster := &v1beta1.Cluster{Spec: v1beta1.Spec{Hosts: []v1beta1.Host{{
		Role: v1beta1.RoleSingle, SSH: &v1beta1.SSH{Address: "a"}, Environment: map[string]string{"A": "$HOME"},
	}}}}
	f := must(New(cluster, []byte("spec: {api: {port: 1000}}")))(t)
	if f.Cluster.Spec.Hosts[0].Environment["A"] != "$HOME" || f.K0sConfig().Spec.API.Port != 1000 || !f.Cluster.Spec.Options.Drain.Enabled {
		t.Errorf("got %+v", f.Cluster)
	}
	cluster.Spec.Hosts[0].Hostname = "a b"
	if _, err := New(cluster, nil); err == nil || !strings.Contains(err.Error(), "spec.hosts[0].hostname") {
		t.Errorf("got %v", err)
	}
}

func TestExampleIsValid(t *testing.T) {
	if f := must(Load(Source{Paths: []string{"../../examples/cluster.yaml"}}))(t); len(f.Notices) > 0 || f.Cluster.Tolerates() != 1 {
		t.Errorf("tolerates %d, with notices %v", f.Cluster.Tolerates(), f.Notices)
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		minimal, minimal + "    hostname: ${A:-${B:=x}}$$ # ${\n", minimal + "    installFlags: $LIST\n$LINES\n", "${", "- &a [*a]",
		minimal + "  k0s: {config: [a]}\n---\n" + configHeader, minimal + "    environment: {ATOLLMARK0x9x: $A}\n", secretsFile,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		env := variables{"A": "a", "LIST": "[--debug]", "LINES": "    os: a\n    reset: true", "FIRST": "c1", "PORT": "22", "PASSWORD": "p"}
		file, err := loadText(text, env)
		if err != nil {
			return
		}
		RedactConfig([]byte(text))
		if again, err := loadText(string(file.Export()), env); err != nil && !strings.Contains(err.Error(), "is not set") {
			t.Errorf("the export is not valid: %v\n%s", err, file.Export())
		} else if err == nil && len(again.Cluster.Spec.Hosts) != len(file.Cluster.Spec.Hosts) {
			t.Errorf("the export has other hosts:\n%s", file.Export())
		}
	})
}
