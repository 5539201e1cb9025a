package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/worker/nodecert"
)

var must = hosttest.Must

func TestProxyMode(t *testing.T) {
	for _, tt := range []struct {
		configured v1beta1.ProxyMode
		linux5     int
		want       v1beta1.ProxyMode
	}{
		{"", 13, v1beta1.ProxyNFTables},
		{"", 12, v1beta1.ProxyIPTables},
		{v1beta1.ProxyNFTables, 12, v1beta1.ProxyNFTables},
		{v1beta1.ProxyIPVS, 13, v1beta1.ProxyIPVS},
	} {
		if got := proxyMode(tt.configured, func(major, minor int) bool { return major < 5 || major == 5 && minor <= tt.linux5 }); got != tt.want {
			t.Errorf("%q on Linux 5.%d: %s", tt.configured, tt.linux5, got)
		}
	}
}

func TestPreferredIPTablesComeFirst(t *testing.T) {
	host, run := t.TempDir(), t.TempDir()
	for _, name := range []string{"iptables", "iptables-nft", "iptables-nft-save", "iptables-nft-restore", "ip6tables-nft", "ip6tables-nft-save", "ip6tables-nft-restore"} {
		must(t, os.WriteFile(filepath.Join(host, name), nil, 0o755))
	}
	hosttest.WantError(t, (&Worker{searchPath: host}).checkProxyTools(v1beta1.ProxyIPTables, false), "needs the host's iptables-save")
	// Twice, as a restart finds the links of the last start.
	for range 2 {
		searchPath, err := preferIPTables(run, "nft", host)
		must(t, err)
		must(t, (&Worker{searchPath: searchPath}).checkProxyTools(v1beta1.ProxyIPTables, true))
		target, _ := os.Readlink(lookPath(searchPath, "iptables"))
		hosttest.WantText(t, target, filepath.Join(host, "iptables-nft"))
	}
	_, err := preferIPTables(run, "legacy", host)
	hosttest.WantError(t, err, "needs the host's iptables-legacy")
}

func kubeletWith(values string, args ...string) (kubelet, error) {
	w := &Worker{Options: Options{Profile: "edge", KubeletArgs: args, Taints: []corev1.Taint{{Key: "from-flag"}}}}
	w.Identity.CA = "/pki/ca.crt"
	return w.newKubelet(profile.Settings{
		Domain: "cluster.local", DNSServiceIP: netip.MustParseAddr("10.96.0.10"),
		KubeletGates: map[string]bool{"A": true, "B": true}, Kubelet: json.RawMessage(values),
	})
}

func TestProfileValuesAreLaidOverTheKubeletConfig(t *testing.T) {
	k, err := kubeletWith(`{"maxPods": 200, "failSwapOn": true, "featureGates": {"B": false}, "authentication": {"webhook": {"cacheTTL": "1s"}},
		"registerWithTaints": [{"key": "from-profile"}], "kind": "Other", "clusterDomain": "other", "rotateCertificates": true, "serverTLSBootstrap": true}`)
	must(t, err)
	c, auth := k.config, k.config.Authentication
	for what, ok := range map[string]bool{
		"values are taken":             c.MaxPods == 200 && *c.FailSwapOn && auth.Webhook.CacheTTL.Duration == time.Second,
		"their neighbours stay":        *auth.Webhook.Enabled && !*auth.Anonymous.Enabled && auth.X509.ClientCAFile == "/pki/ca.crt" && c.Authorization.Mode == "Webhook",
		"gates merge":                  c.FeatureGates["A"] && !c.FeatureGates["B"],
		"taints add up":                len(c.RegisterWithTaints) == 2,
		"the cluster's settings win":   c.Kind == "KubeletConfiguration" && c.ClusterDomain == "cluster.local",
		"the kubelet makes no new key": !c.RotateCertificates && !c.ServerTLSBootstrap,
	} {
		if !ok {
			t.Errorf("not so: %s", what)
		}
	}
	_, err = kubeletWith(`{"maxPods": "many"}`)
	hosttest.WantError(t, err, "worker profile edge", "maxPods")
}

func TestKubeletPorts(t *testing.T) {
	for _, tt := range []struct {
		values string
		args   []string
		want   string
	}{
		{"", nil, ":10250 127.0.0.1:10248"},
		{`{"port": 1, "healthzPort": null}`, nil, ":1 127.0.0.1:0"},
		{`{"port": 1}`, []string{"--port", "2", "--address=192.0.2.4", "--healthz-port=3"}, "192.0.2.4:2 127.0.0.1:3"},
	} {
		k, err := kubeletWith(tt.values, tt.args...)
		must(t, err)
		if got := k.ports()[0].Address() + " " + k.healthz().Address(); got != tt.want {
			t.Errorf("%s %q: %s, want %s", tt.values, tt.args, got, tt.want)
		}
	}
}

// containerd ignores a key that it does not know.
func TestContainerdConfigKeepsOddPathsUnderContainerdsKeys(t *testing.T) {
	const odd = "/it's \"odd\" \\ #1 [é]\n"
	var config containerdConfig
	config.Plugins.Images.Pinned.Sandbox = odd
	runtime := &config.Plugins.Runtime
	runtime.CNI.BinDirs, runtime.Containerd.Runtimes.Runc.Options.BinaryName, runtime.Containerd.Runtimes.Runc.Options.Root = []string{odd}, odd, odd
	data, err := toml.Marshal(config)
	must(t, err)
	var document map[string]any
	must(t, toml.Unmarshal(data, &document))
	for _, keys := range [][]string{
		{"io.containerd.cri.v1.images", "pinned_images", "sandbox"},
		{"io.containerd.cri.v1.runtime", "cni", "bin_dirs"},
		{"io.containerd.cri.v1.runtime", "containerd", "runtimes", "runc", "options", "BinaryName"},
		{"io.containerd.cri.v1.runtime", "containerd", "runtimes", "runc", "options", "Root"},
	} {
		value := document["plugins"]
		for _, key := range keys {
			table, _ := value.(map[string]any)
			value = table[key]
		}
		hosttest.WantText(t, fmt.Sprint(value), odd)
	}
}

func joinAs(t *testing.T, paths layout.Paths, name string) {
	id, err := nodecert.FilesIn(paths.PKI()).Prepare(name)
	must(t, err)
	cert, err := pki.NodeSubject(name).SelfSigned(id.Key, time.Hour)
	must(t, errors.Join(err, pki.WritePublic(id.CA, cert), pki.WritePublic(id.Client.Cert, cert)))
	hosttest.Write(t, id.Server, "https://192.0.2.1:6443\n")
}

func TestPlanEntry(t *testing.T) {
	good := func() (token.Token, error) { return token.Token{Server: "https://192.0.2.2:6443"}, nil }
	bad := func() (token.Token, error) { return token.Token{}, errors.New("bad token") }
	for _, tt := range []struct {
		name            string
		joined          bool
		empty, override string
		token           func() (token.Token, error)
		want            string
	}{
		{name: "new host", token: good, want: "hostname at 192.0.2.2, joining true"},
		{name: "new host with another name", override: "other", token: good, want: "other at 192.0.2.2, joining true"},
		{name: "no token", want: "has not joined a cluster; give the worker a token"},
		{name: "bad token", token: bad, want: "bad token"},
		{name: "joined, and the token file is spoilt", joined: true, token: bad, want: "w1 at 192.0.2.1, joining false"},
		{name: "joined, with its own name", joined: true, override: "w1", want: "w1 at 192.0.2.1, joining false"},
		{name: "joined, with another name", joined: true, override: "other", token: good, want: "joined as w1 and cannot become other"},
		{name: "damaged certificate", joined: true, empty: "pki/node/client.crt", override: "w1", token: good, want: "w1 at 192.0.2.2, joining true"},
		{name: "damage is not hidden by a bad token", joined: true, empty: "pki/node/node.key", token: bad, want: "node.key is unusable"},
		{name: "a controller's directory", joined: true, empty: "cluster.json", token: good, want: "belongs to a controller"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			paths := layout.Paths{Data: t.TempDir()}
			if tt.joined {
				joinAs(t, paths, "w1")
			}
			if tt.empty != "" {
				hosttest.Touch(t, paths.Data, tt.empty)
			}
			if entry, err := PlanEntry(paths, "hostname", tt.override, tt.token); err != nil {
				hosttest.WantError(t, err, tt.want)
			} else {
				hosttest.WantText(t, fmt.Sprintf("%s at %s, joining %t", entry.identity.Name, entry.Controller(), entry.token != nil), tt.want)
			}
		})
	}
}

// Join would overwrite the pinned key, and the advice to delete the Node would never be shown.
func TestDamagedNodeKeyIsReportedAlthoughTheTokenFileIsStillThere(t *testing.T) {
	paths := layout.Paths{Data: t.TempDir()}
	joinAs(t, paths, "w1")
	hosttest.Touch(t, paths.Data, "pki/node/node.key")
	_, err := PlanEntry(paths, "w1", "", func() (token.Token, error) { return token.Token{}, nil })
	hosttest.WantError(t, err, "node.key is unusable")
}

func TestExpiredCertificateIsReplacedWithAToken(t *testing.T) {
	paths := layout.Paths{Data: t.TempDir()}
	joinAs(t, paths, "w1")
	id, err := nodecert.FilesIn(paths.PKI()).Load()
	must(t, err)
	expired, err := pki.NodeSubject("w1").SelfSigned(id.Key, -time.Hour)
	must(t, errors.Join(err, pki.WritePublic(id.Client.Cert, expired)))
	entry, err := PlanEntry(paths, "renamed", "", func() (token.Token, error) { return token.Token{}, nil })
	if err != nil || entry.token == nil || entry.identity.Name != "w1" {
		t.Errorf("%+v, %v", entry, err)
	}
}
