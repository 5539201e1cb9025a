package cli

import (
	"errors"
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/internal/cli/execute"
	"atoll.dev/atoll/internal/reference"
)

var updateReference = flag.Bool("update", false, "rewrite the command reference")

func TestReferenceIsCurrent(t *testing.T) {
	t.Setenv("DRY_RUN", "")
	execute.DropUpstreamFlags()
	if err := reference.CommandsPage(newRoot(Tools{}, io.Discard)).Sync("../..", *updateReference); err != nil {
		t.Error(err)
	}
}

func outputOf(t *testing.T, args ...string) string {
	t.Helper()
	r := run(Tools{}, "", args...)
	r.want(t, 0)
	return r.stdout
}

// schemaChecker checks each document of a text against what `atoll GROUP schema` prints.
func schemaChecker(t *testing.T, group string) func(string) error {
	t.Helper()
	printed, err := jsonschema.UnmarshalJSON(strings.NewReader(outputOf(t, group, "schema")))
	compiler := jsonschema.NewCompiler()
	if err := errors.Join(err, compiler.AddResource("schema.json", printed)); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
			var document any
			if err := documents.Decode(&document); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				t.Fatal(err)
			}
			if err := schema.Validate(document); err != nil {
				return err
			}
		}
	}
}

func TestSchemasTakeValidFiles(t *testing.T) {
	file := func(path string) string { return string(readFile(t, "../../"+path)) }
	for group, texts := range map[string][]string{
		"config": {
			outputOf(t, "config", "create"), outputOf(t, "config", "create", "--include-images"),
			file("api/k0s/v1beta1/testdata/k0s-defaults.yaml"), file("api/k0s/v1beta1/testdata/site.yaml"),
			file("api/k0s/v1beta1/testdata/secrets.yaml"), file("test/e2e/testdata/k0s-defaults.yaml"), file("test/e2e/testdata/airgap.yaml"),
			`{x-a: &a 1, spec: {api: {port: "6443", onlyBindToAddress: yes, extraArgs: {v: *a}}, storage: null, podSecurityPolicy: {}}}`,
			`spec: {extensions: {helm: {charts: [{name: a, chartname: /a, namespace: a, version: 1.10, timeout: 60000000000}]}}}`,
		},
		"cluster": {
			outputOf(t, "cluster", "init", "--k0s", "root@192.0.2.10:2222", "192.0.2.11"),
			file("examples/cluster.yaml"), file("test/e2e/testdata/two-node.k0sctl.yaml"),
			// A bare ${NAME} in a flow mapping is no YAML until it is filled in.
			strings.NewReplacer("${FIRST}", `"${FIRST}"`, "${PORT}", `"${PORT}"`).Replace(file("internal/clusterfile/testdata/secrets.yaml")),
			`spec: {hosts: [{role: $ROLE, localhost: true, files: [{src: a, perm: 0644}]}], options: {drain: {timeout: 0}}}`,
			`{kind: ClusterConfig, spec: {api: {port: 6443}}}`,
		},
	} {
		check := schemaChecker(t, group)
		for i, text := range texts {
			if err := check(text); err != nil {
				t.Errorf("%s, text %d: %v", group, i, err)
			}
		}
	}
}

func TestSchemasFindMistakes(t *testing.T) {
	config, cluster := schemaChecker(t, "config"), schemaChecker(t, "cluster")
	for _, mistake := range []struct {
		check      func(string) error
		text, want string
	}{
		{config, `spec: {api: {sanz: []}}`, "sanz"},
		{config, `spec: {api: {port: many}}`, "/spec/api/port"},
		{config, `spec: {api: {port: $PORT}}`, "/spec/api/port"},
		{config, `spec: {api: {sans: a}}`, "/spec/api/sans"},
		{config, `spec: {api: {ca: {expiresAfter: 10}}}`, "/expiresAfter"},
		{config, `spec: {network: {provider: calico}}`, "/provider"},
		{config, `spec: {network: {kuberouter: {peerRouterIPs: 192.0.2.1}}}`, "/peerRouterIPs"},
		{cluster, `spec: {hosts: [{role: master}]}`, "/role"},
		{cluster, `spec: {hosts: [{role: single, reset: maybe}]}`, "/reset"},
		{cluster, `spec: {hosts: [{role: single, winRM: {}}]}`, "/winRM"},
		{cluster, `spec: {hosts: [{role: single, ssh: {address: a, bastion: {address: b, usr: c}}}]}`, "usr"},
		{cluster, `spec: {hosts: [], k0s: {config: {spec: {api: {sanz: []}}}}}`, "sanz"},
		{cluster, `{apiVersion: k0s.k0sproject.io/v1beta1, kind: ClusterConfig, spec: {api: {sanz: []}}}`, "sanz"},
	} {
		if err := mistake.check(mistake.text); err == nil || !strings.Contains(err.Error(), mistake.want) {
			t.Errorf("%s: got %v, want an error about %s", mistake.text, err, mistake.want)
		}
	}
}
