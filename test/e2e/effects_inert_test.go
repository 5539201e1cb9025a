package e2e

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
	"atoll.dev/atoll/internal/lab"
)

// inert is a setting that takes no effect, and what is said of it.
type inert struct{ setting, value, says string }

const (
	ownImage      = "{image: site.test/own, version: '1'}"
	ownPatches    = "[{target: {kind: DaemonSet, name: a}, patch: {type: JSON, content: '[]'}}]"
	keepalivedAt  = "network.controlPlaneLoadBalancing.keepalived."
	nodeLocalAt   = "network.nodeLocalLoadBalancing."
	withoutImages = "without images"
)

// notices are about a built-in component's image, or about a program that does not run.
var notices = []inert{
	{"images.konnectivity", ownImage, withoutImages},
	{"images.pushgateway", ownImage, withoutImages},
	{"images.metricsserver", ownImage, withoutImages},
	{"images.kubeproxy", ownImage, withoutImages},
	{"images.coredns", ownImage, withoutImages},
	{"images.pause", ownImage, withoutImages},
	{"images.calico", "{cni: " + ownImage + ", node: " + ownImage + ", kubecontrollers: " + ownImage + ", windows: {cni: " + ownImage + ", node: " + ownImage + "}}", withoutImages},
	{"images.kuberouter", "{cni: " + ownImage + ", cniInstaller: " + ownImage + "}", withoutImages},
	{"images.windows", "{pause: " + ownImage + ", kubeproxy: " + ownImage + "}", withoutImages},
	{nodeLocalAt + "envoyProxy.image", ownImage, withoutImages},
	{nodeLocalAt + "envoyProxy.imagePullPolicy", "Never", withoutImages},
	{nodeLocalAt + "envoyProxy.konnectivityServerBindPort", "7000", "a tunnel to each controller"},
	{nodeLocalAt + "traefik.image", ownImage, withoutImages},
	{nodeLocalAt + "traefik.imagePullPolicy", "Never", withoutImages},
	{nodeLocalAt + "traefik.konnectivityServerBindPort", "7000", "a tunnel to each controller"},
	{"telemetry.enabled", "true", "sends no telemetry"},
	{"konnectivity.adminPort", "7000", "no admin port"},
	{"installConfig.users.konnectivityUser", "tunnel", "not a process of its own"},
	{"network.calico", "{mode: bird}", "the provider is not calico"},
	{"network.kuberouter.metricsPort", "7000", "no kube-router runs"},
	{"network.kuberouter.ipMasq", "true", "always masquerades"},
	{"network.kuberouter.extraArgs", "{v: '1'}", "no kube-router runs"},
	{"network.kuberouter.rawArgs", "[--v=1]", "no kube-router runs"},
	{"network.kuberouter.patches", ownPatches, "no kube-router runs"},
	{"network.kubeProxy.patches", ownPatches, "not as a DaemonSet"},
	{keepalivedAt + "virtualServers", "[{ipAddress: 192.0.2.9}]", "answers there itself"},
	{keepalivedAt + "userSpaceProxyBindPort", "7000", "answers there itself"},
	{keepalivedAt + "configTemplateVRRP", "/a", "no keepalived runs"},
	{keepalivedAt + "configTemplateVS", "/a", "no keepalived runs"},
	{keepalivedAt + "vrrpInstances.0.addressLabel", "7", "has no effect"},
	{"--cidr-range", "10.0.0.0/8", "has no effect"},
	{"--k0s-cloud-provider-port", "7000", "has no effect"},
	{"--k0s-cloud-provider-update-frequency", "1m", "has no effect"},
}

// refusals say what to use instead.
var refusals = []inert{
	{"network.provider", "calico", "chart"},
	{"network.kuberouter.peerRouterIPs", "192.0.2.1", "chart"},
	{"network.kuberouter.peerRouterASNs", "'64512'", "chart"},
	{"storage.kine.dataSource", "'dqlite://a'", "postgres://"},
	{"storage.kine.dataSource", "'nats://a'", "postgres://"},
	{"--enable-k0s-cloud-provider", "true", "--node-ip"},
	{"--enable-metrics-scraper", "true", "/metrics"},
}

func TestSettingsWithoutEffectSaySo(t *testing.T) {
	t.Parallel()
	h := newSite(t).host(t, lab.HostSpec{Name: "c1"})
	for i, row := range slices.Concat(notices, refusals) {
		refused := i >= len(notices)
		if strings.HasPrefix(row.setting, "--") {
			output, err := h.try(t, "controller", "--init-only", row.setting+"="+row.value)
			if err := errors.Join(containing(output, row.setting, row.says), unless(refused == (err != nil), "it ended with %v", err)); err != nil {
				t.Errorf("%s: %v", row.setting, err)
			}
			continue
		}
		fields := []effect{{setting: row.setting, value: row.value}}
		if strings.HasPrefix(row.setting, keepalivedAt) {
			fields = append(fields, effect{setting: "network.controlPlaneLoadBalancing.enabled", value: "true"},
				effect{setting: keepalivedAt + "vrrpInstances.0.virtualIPs", value: "[192.0.2.9/24]"}, effect{setting: keepalivedAt + "vrrpInstances.0.authPass", value: "a"})
		}
		_, findings, err := v1beta1.Parse("k0s.yaml", []byte("spec: "+nest(fields)))
		if invalid, ok := errors.AsType[*yamldoc.Error](err); ok != refused {
			t.Errorf("%s: %v", row.setting, err)
		} else if refused {
			findings = invalid.Problems
		}
		for _, leaf := range configLeaves(reflect.TypeFor[v1beta1.ClusterSpec](), "") {
			if isWithin(leaf, row.setting) && !slices.ContainsFunc(findings, func(f v1beta1.Finding) bool {
				return isWithin("spec."+leaf, anyItem(string(f.Path))) && strings.Contains(f.Message, row.says)
			}) {
				t.Errorf("%s: nothing says %q in %v", leaf, row.says, findings)
			}
		}
	}
}
