package v1beta1

import "testing"

func wantFindings(t *testing.T, unsupported bool, rules []rule) {
	t.Helper()
	for _, r := range rules {
		_, findings := mustParse(t, "spec: {"+r.spec+"}")
		r.check(t, findings)
		for _, finding := range findings {
			wantEqual(t, r.spec+" blocks a start", finding.Kind == Unsupported, unsupported)
		}
	}
}

func TestNotices(t *testing.T) {
	wantFindings(t, false, []rule{
		{"podSecurityPolicy: {defaultPolicy: a}", "podSecurityPolicy", "no effect"},
		{"telemetry: {interval: 10m}", "interval", "no effect"},
		{"api: {tunneledNetworkingMode: false}", "tunneledNetworkingMode", "no effect"},
		{"telemetry: {enabled: true}", "telemetry.enabled", "no telemetry"},
		{"network: {kubeProxy: {extraArgs: {v: 2, metrics-bind-address: ':1'}}}", "kubeProxy.extraArgs", "no effect"},
		{"network: {kubeProxy: {rawArgs: [--masquerade-all]}}", "kubeProxy.rawArgs", "no effect"},
		{"workerProfiles: [{name: a, values: {serverTLSBootstrap: true}}]", "serverTLSBootstrap", "no effect"},
		{"konnectivity: {adminPort: 1}", "adminPort", "no effect"},
		{"featureGates: [{name: A}]", "enabled", "turns the gate off"},
		{"installConfig: {users: {konnectivityUser: a}}", "konnectivityUser", "no effect"},
		{"installConfig: {users: {etcdUser: a}}, storage: {type: kine}", "etcdUser", "no effect"},
		{"installConfig: {users: {kineUser: a}}, storage: {type: etcd}", "kineUser", "no effect"},
		{"extensions: {storage: {create_default_storage_class: true}}", "create_default_storage_class", "no effect"},

		{"images: {default_pull_policy: Never}", "default_pull_policy", "without images"},
		{"images: {coredns: {version: 1.10}}", "coredns", "without images"},
		{"images: {kubeproxy: {image: mine, version: v1.37.0}}", "kubeproxy", "without images"},

		{"storage: {kine: {dataSource: 'mysql://h'}}", "kine", "selects kine"},
		{"storage: {type: etcd, kine: {dataSource: 'nats://h'}}", "kine", "type is etcd"},
		{"storage: {type: kine, etcd: {peerAddress: 192.0.2.1}}", "etcd", "type is kine"},
		{"storage: {etcd: {rawArgs: [--a], externalCluster: {etcdPrefix: a, endpoints: [a]}}}", "etcd", "externalCluster"},

		{"network: {serviceCIDR: 10.96.0.1/12}", "serviceCIDR", "is read as 10.96.0.0/12"},
		{"network: {calico: {wireguard: true}}", "calico", "not calico"},
		{"network: {provider: custom, kuberouter: {mtu: 1400}}", "kuberouter", "custom"},
		{"network: {dualStack: {IPv6podCIDR: 'fd00::/108'}}", "dualStack", "not enabled"},
		{"network: {controlPlaneLoadBalancing: {keepalived: {vrrpInstances: [{}]}}}", "keepalived", "not enabled"},
		{router("metricsPort: 1"), "metricsPort", "no kube-router"},
		{router("ipMasq: true"), "ipMasq", "always masquerades"},
		{router("extraArgs: {v: 1}"), "extraArgs", "no kube-router"},
		{router("rawArgs: [--v]"), "rawArgs", "no kube-router"},
		{router(validPatches), "patches", "no kube-router"},
		{router("autoMTU: false"), "autoMTU", "without mtu"},
		{router("autoMTU: true, mtu: 1400"), ".mtu", "autoMTU"},
		{router("hairpinMode: true, hairpin: Disabled"), "hairpinMode", "precedence"},

		{proxy(validPatches), "patches", "DaemonSet"},
		{proxy("iptables: {masqueradeAll: true}"), "iptables", "the mode is nftables"},
		{proxy("mode: ipvs, iptables: {syncPeriod: 1m}"), "iptables", "the mode is ipvs"},
		{proxy("mode: iptables, nftables: {syncPeriod: 1m}"), "nftables", "the mode is iptables"},
		{proxy("ipvs: {tcpTimeout: 1m}"), "ipvs", "the mode is nftables"},
		{proxy("disabled: true, mode: ipvs"), "kubeProxy", "disabled"},

		{nodeLocal("type: Traefik"), "type", "built in"},
		{nodeLocal("traefik: {apiServerBindPort: 1}"), "traefik.apiServerBindPort", "envoyProxy"},
		{nodeLocal("envoyProxy: {konnectivityServerBindPort: 1}"), "konnectivityServerBindPort", "no effect"},
		{nodeLocal("envoyProxy: {image: {image: mine}}"), "envoyProxy.image", "without images"},

		{keepalived(""), "vrrpInstances", "no controller holds a virtual IP"},
		{validVRRP("addressLabel: 1"), "addressLabel", "IPv6"},
		{besideVRRP("userSpaceProxyBindPort: 6443"), "userSpaceProxyBindPort", "answers there itself"},
		{besideVRRP("virtualServers: [{ipAddress: 192.0.2.9}]"), "virtualServers", "certificate"},
		{besideVRRP("configTemplateVRRP: /a"), "configTemplateVRRP", "no keepalived"},
		{besideVRRP("configTemplateVS: /a"), "configTemplateVS", "no keepalived"},
	})
}
