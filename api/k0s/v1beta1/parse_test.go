package v1beta1

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/yamldoc"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, text string) (*ClusterConfig, []Finding) {
	t.Helper()
	config, findings, err := Parse("k0s.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%s:\n%v", text, err)
	}
	return config, findings
}

func problemsOf(text string, gates ...Gate) []Finding {
	_, _, err := Parse("k0s.yaml", []byte(text), gates...)
	if invalid, ok := errors.AsType[*yamldoc.Error](err); ok {
		return invalid.Problems
	}
	return nil
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestFilesThatSayNothingGiveTheDefaults(t *testing.T) {
	for _, text := range []string{
		"", "spec:", "spec: {api: , network: {kuberouter: , calico: null}}\nstatus: {}",
		"apiVersion: k0s.k0sproject.io/v1beta1\nkind: clusterconfig", "kind: Cluster",
	} {
		config, findings := mustParse(t, text)
		wantEqual(t, text, config, Default())
		wantEqual(t, "findings", findings, nil)
	}
}

func TestParseOverlaysTheDefaults(t *testing.T) {
	want := Default()
	want.Name, want.Labels = "harbour", map[string]string{"name": "harbour"}
	api, network := &want.Spec.API, &want.Spec.Network
	api.Address, api.OnlyBindToAddress, api.Port = "192.0.2.10", true, 6444
	api.SANs = []string{"k8s.example.com", "192.0.2.100"}
	api.ExtraArgs = map[string]string{"audit-log-maxage": "30"}
	want.Spec.Storage.Type = StorageKine
	want.Spec.Storage.Kine.DataSource = "postgres://atoll:hunter2@192.0.2.20/atoll"
	network.PodCIDR, network.ServiceCIDR = "172.20.0.0/16", "172.21.0.0/16"
	network.KubeRouter.AutoMTU, network.KubeRouter.MTU = false, 1400
	want.Spec.FeatureGates = FeatureGates{{Name: "ImageVolume", Enabled: true, Components: []string{ComponentKubelet}}}
	want.Spec.WorkerProfiles = []WorkerProfile{{
		Name: "small", Values: json.RawMessage(`{"evictionHard":{"memory.available":"100Mi"},"maxPods":30}`),
	}}

	config, findings := mustParse(t, fixture(t, "site.yaml"))
	wantEqual(t, "config", config, want)
	wantEqual(t, "findings", findings, nil)
}

func TestDefaultsOfK0sPassQuietly(t *testing.T) {
	_, findings := mustParse(t, fixture(t, "k0s-defaults.yaml"))
	wantEqual(t, "findings", findings, nil)
}

func TestPrintedDefaultsParseAgain(t *testing.T) {
	for _, includeImages := range []bool{false, true} {
		text, err := yaml.Marshal(Default().ForPrinting(includeImages))
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "shows the pull policy", strings.Contains(string(text), "default_pull_policy: IfNotPresent"), includeImages)
		config, findings := mustParse(t, string(text))
		config.Spec.Images = Images{}
		wantEqual(t, "config", config, Default())
		wantEqual(t, "findings", findings, nil)
	}
}

func TestAllProblemsComeAtOnce(t *testing.T) {
	config, _, err := Parse("k0s.yaml", []byte(`spec:
  api:
    port: 70000
    sanz: [a]
  podCIDR: 10.0.0.0/16
  network:
    provider: calico
  workerProfiles:
    - nmae: a
      values:
        maxPods: many
`))
	const want = `k0s.yaml:3: spec.api.port: 70000 is out of range; use 1 to 65535
k0s.yaml:4: spec.api.sanz: unknown key; did you mean "sans"?
k0s.yaml:5: spec.podCIDR: unknown key; it belongs under spec.network
k0s.yaml:7: spec.network.provider: Calico is not built in; use "kuberouter", or use "custom" and install Calico's chart through spec.extensions.helm
k0s.yaml:9: spec.workerProfiles[0].nmae: unknown key; did you mean "name"?
k0s.yaml:11: spec.workerProfiles[0].values.maxPods: is not a whole number; write digits only`
	if config != nil || err == nil || err.Error() != want {
		t.Errorf("got %v and:\n%v\nwant:\n%s", config, err, want)
	}
}

func TestOtherFilesGetOneMessage(t *testing.T) {
	for text, want := range map[string]string{
		"apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec: {k0s: {}}": "this is a k0sctl.yaml",
		"spec: {hosts: [{role: single}]}":                                          "this is a k0sctl.yaml",
		"apiVersion: v1\nkind: Config\nclusters: []\nusers: []":                    `"Config" is not ClusterConfig`,
		"apiVersion: k0s.k0sproject.io/v1":                                         "write k0s.k0sproject.io/v1beta1",
		"spec: {}\n---\nspec: {}":                                                  "a further document",
		"status: {ready: true}":                                                    "takes no keys",
	} {
		if problems := problemsOf(text); len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%q: got %v, want %q", text, problems, want)
		}
	}
}

func TestDecodeInsideAnotherFile(t *testing.T) {
	file, err := yamldoc.Load("outer.yaml", []byte("k0s:\n  config:\n    spec:\n      api: {port: 0}\n      mtu: 1"))
	if err != nil {
		t.Fatal(err)
	}
	Decode(file.Single().Get("k0s").Get("config"))
	_, err = file.Result()
	for _, want := range []string{"outer.yaml:4: k0s.config.spec.api.port: 0 is out of range", "under k0s.config.spec.network.kuberouter"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestParseCompletesWhatIsImplied(t *testing.T) {
	spec := func(text string) ClusterSpec {
		config, _ := mustParse(t, "spec: {"+text+"}")
		return config.Spec
	}
	wantEqual(t, "kine alone", spec("storage: {kine: {dataSource: 'mysql://h'}}").Storage.Type, StorageKine)
	wantEqual(t, "etcd alone", spec("storage: {etcd: {peerAddress: 192.0.2.1}}").Storage.Type, StorageEtcd)
	wantEqual(t, "host bits", spec("network: {podCIDR: 10.244.3.4/16}").Network.PodCIDR, "10.244.0.0/16")
	wantEqual(t, "autoMTU beside mtu", spec("network: {kuberouter: {autoMTU: yes, mtu: 1400}}").Network.KubeRouter, Default().Spec.Network.KubeRouter)
	wantEqual(t, "no MTU at all", spec("network: {kuberouter: {autoMTU: no}}").Network.KubeRouter, Default().Spec.Network.KubeRouter)
	wantEqual(t, "kubelet keys", string(spec("workerProfiles: [{name: a, values: {FAILSWAPON: no, resolvConf: '', kubeReserved: {cpu: 1}}}]").WorkerProfiles[0].Values),
		`{"failSwapOn":false,"kubeReserved":{"cpu":"1"},"resolvConf":""}`)

	for timeout, want := range map[string]time.Duration{"null": 10 * time.Minute, "90s": 90 * time.Second, "60000000000": time.Minute} {
		chart := spec("extensions: {helm: {charts: [{name: a, chartname: /a, namespace: a, timeout: " + timeout + "}]}}").Extensions.Helm.Charts[0]
		wantEqual(t, "timeout "+timeout, chart.Timeout.Duration, want)
		wantEqual(t, "forceUpgrade", chart.ForceUpgrade, new(true))
	}
}

func TestParseGates(t *testing.T) {
	for flag, want := range map[string][]Gate{
		"": nil, "IPv6SingleStack=true": {IPv6SingleStack}, "IPv6SingleStack=true, IPv6SingleStack=false": nil,
	} {
		if got, err := ParseGates(flag); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v", flag, got, err)
		}
	}
	for _, flag := range []string{"Other=true", "IPv6SingleStack", "IPv6SingleStack=maybe"} {
		if _, err := ParseGates(flag); err == nil {
			t.Errorf("%q was accepted", flag)
		}
	}
}

// FuzzParse holds that every problem is one line, and that a config which was
// accepted means the same when it is printed and read again.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		fixture(f, "site.yaml"), fixture(f, "k0s-defaults.yaml"), fixture(f, "secrets.yaml"),
		"x-a: &a {port: 1}\nspec: {api: {<<: *a}}", "&a [*a]", "\xff\xfes\x00:\x00", "spec:\n\tapi: {", "a: 1\n---\nb: 2",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		config, _, err := Parse("k0s.yaml", data)
		if err != nil {
			for _, problem := range problemsOf(string(data)) {
				if text := problem.String(); strings.Contains(text, "\n") || problem.Line == 0 && len(data) <= MaxSize {
					t.Errorf("malformed problem %q", text)
				}
			}
			return
		}
		first := mustMarshal(t, config)
		again, _ := mustParse(t, first)
		wantEqual(t, "printed again", mustMarshal(t, again), first)
	})
}

func mustMarshal(t *testing.T, config *ClusterConfig) string {
	t.Helper()
	data, err := json.Marshal(config)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
