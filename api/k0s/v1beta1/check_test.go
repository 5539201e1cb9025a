package v1beta1

import (
	"strings"
	"testing"
)

// rule is the inside of a spec that earns exactly one finding, whose path ends
// with at and whose message holds says.
type rule struct{ spec, at, says string }

func (r rule) check(t *testing.T, got []Finding) {
	t.Helper()
	if len(got) != 1 || !strings.HasSuffix(string(got[0].Path), r.at) || !strings.Contains(got[0].Message, r.says) {
		t.Errorf("%s:\n got %v\nwant %s: %s", r.spec, got, r.at, r.says)
	}
}

func within(format string) func(string) string {
	return func(inner string) string { return strings.Replace(format, "_", inner, 1) }
}

var (
	external   = within("storage: {etcd: {externalCluster: {_}}}")
	router     = within("network: {kuberouter: {_}}")
	proxy      = within("network: {kubeProxy: {_}}")
	dualStack  = within("network: {dualStack: {enabled: true, _}}")
	nodeLocal  = within("network: {nodeLocalLoadBalancing: {_}}")
	keepalived = within("network: {controlPlaneLoadBalancing: {enabled: true, keepalived: {_}}}")
	vrrp       = within(keepalived("vrrpInstances: [{_}]"))
	validVRRP  = within(vrrp("virtualIPs: [192.0.2.9/24], authPass: a, _"))
	besideVRRP = within(keepalived("vrrpInstances: [{virtualIPs: [192.0.2.9/24], authPass: a}], _"))
	virtual    = within(keepalived("virtualServers: [{ipAddress: 192.0.2.9, _}]"))
	kubelet    = within("workerProfiles: [{name: a, values: {_}}]")
	helm       = within("extensions: {helm: {_}}")
	chart      = within(helm("charts: [{name: a, chartname: /a, namespace: a, _}]"))
	patch      = within("metricsServer: {patches: [{target: {kind: A, name: a}, patch: {_}}]}")
)

const validPatches = "patches: [{target: {kind: A, name: a}, patch: {type: JSON, content: '[]'}}]"

func TestRefusals(t *testing.T) {
	for _, r := range []rule{
		{"api: {address: host}", "api.address", "not an IP address"},
		{"api: {address: 0.0.0.0}", "api.address", "not the address of one host"},
		{"api: {address: '::'}", "api.address", "not the address of one host"},
		{"api: {address: 10.244.1.1}", "api.address", "inside spec.network.podCIDR"},
		{"api: {externalAddress: '10.96.0.5:443'}", "externalAddress", "inside spec.network.serviceCIDR"},
		{"api: {externalAddress: 'https://a'}", "externalAddress", "must not be a URL"},
		{"api: {externalAddress: 'a:99999'}", "externalAddress", "no valid port"},
		{"konnectivity: {externalAddress: 10.0.0.256}", "externalAddress", "not an IP address or a DNS name"},
		{"api: {sans: [a, 'b, c']}", "sans[1]", "one in each item"},
		{"api: {ca: {expiresAfter: 0s}}", "api.ca.expiresAfter", "longer than zero"},
		{"storage: {etcd: {ca: {certificatesExpireAfter: -1h}}}", "certificatesExpireAfter", "longer than zero"},

		{"api: {port: 0}", "api.port", "out of range"},
		{"api: {port: 9443}", "api.port", "also that of spec.api.k0sApiPort"},
		{"api: {port: 7443}", "api.port", "apiServerBindPort"},
		{"konnectivity: {agentPort: 2380}", "agentPort", "reserved for etcd"},
		{proxy("healthzBindAddress: '0.0.0.0:10249'"), "healthzBindAddress", "also that of"},
		{keepalived("userSpaceProxyBindPort: 65536"), "userSpaceProxyBindPort", "out of range"},

		{"scheduler: {extraArgs: {--v: 2}}", "extraArgs.--v", "without leading dashes"},
		{"controllerManager: {extraArgs: {v=2: }}", "extraArgs.v...", "not a flag name"},
		{"api: {rawArgs: ['--v 2']}", "rawArgs[0]", "--flag=value"},
		{"api: {rawArgs: [v=2]}", "rawArgs[0]", "not a flag"},
		{"api: {rawArgs: [--v, '']}", "rawArgs[1]", "empty"},

		{"storage: {type: Kine}", "storage.type", `did you mean "kine"?`},
		{"storage: {etcd: {peerAddress: 192.0.2.1}, kine: {dataSource: 'mysql://h'}}", "storage.type", "both"},
		{"storage: {etcd: {peerAddress: c1.example.com}}", "peerAddress", "not an IP address"},
		{"storage: {etcd: {peerAddress: 10.100.0.1}}", "peerAddress", "inside spec.network.serviceCIDR"},
		{"storage: {kine: {dataSource: 'dqlite://h'}}", "dataSource", "dqlite is not supported; use"},
		{"storage: {kine: {dataSource: 'nats://h'}}", "dataSource", "NATS is not supported; use"},
		{"storage: {kine: {dataSource: /a.db}}", "dataSource", "sqlite://"},
		{external("etcdPrefix: a"), "endpoints", "required"},
		{external("endpoints: ['a:2379']"), "etcdPrefix", "required"},
		{external("etcdPrefix: a, endpoints: ['ftp://a']"), "endpoints[0]", "not an etcd endpoint"},
		{external("etcdPrefix: a, endpoints: [a], caFile: /a, clientCertFile: /b"), "clientKeyFile", "together"},
		{external("etcdPrefix: a, endpoints: [a], caFile: a, clientCertFile: /b, clientKeyFile: /c"), "caFile", "absolute"},

		{"network: {provider: calico}", "provider", `use "custom"`},
		{"network: {provider: flannel}", "provider", "use one of kuberouter, custom"},
		{"network: {clusterDomain: cluster.local.}", "clusterDomain", "not a DNS domain"},
		{"network: {calico: {mode: gre}}", "calico.mode", "not known"},
		{"network: {calico: {overlay: Often}}", "calico.overlay", "not known"},
		{router("peerRouterIPs: 192.0.2.1"), "peerRouterIPs", "BGP"},
		{router("peerRouterASNs: 65000"), "peerRouterASNs", "BGP"},
		{router("hairpin: true"), "hairpin", "Enabled, Allowed, Disabled"},
		{router("mtu: 100"), "mtu", "out of range"},

		{"network: {podCIDR: ''}", "podCIDR", "required"},
		{"network: {podCIDR: 10.0.0.0}", "podCIDR", "not a range"},
		{"network: {podCIDR: 127.0.0.0/16}", "podCIDR", "reserved"},
		{"network: {podCIDR: 10.0.0.0/8}", "podCIDR", "overlaps the service range"},
		{"network: {serviceCIDR: 10.244.8.0/24}", "serviceCIDR", "overlaps the service range"},
		{"network: {podCIDR: 10.0.0.0/25}", "podCIDR", "each node takes a /24"},
		{"controllerManager: {rawArgs: [--node-cidr-mask-size, 12]}", "podCIDR", "each node takes a /12"},
		{"network: {serviceCIDR: 10.0.0.0/30}", "serviceCIDR", "too small"},
		{"network: {serviceCIDR: 'fd01::/108'}", "serviceCIDR", "same IP family"},
		{"network: {podCIDR: 'fd00::/108', serviceCIDR: 'fd01::/108'}", "podCIDR", "IPv6SingleStack"},
		{"network: {primaryAddressFamily: IPv6}", "primaryAddressFamily", "the ranges are IPv4"},
		{"network: {primaryAddressFamily: ipv4}", "primaryAddressFamily", `did you mean "IPv4"?`},
		{dualStack("IPv6podCIDR: 'fd00::/108'"), "IPv6serviceCIDR", "required"},
		{dualStack("IPv6podCIDR: 'fd00::/108', IPv6serviceCIDR: 'fd01::/107'"), "IPv6serviceCIDR", "too large"},
		{dualStack("IPv6podCIDR: 10.0.0.0/16, IPv6serviceCIDR: 'fd01::/108'"), "IPv6podCIDR", "must be IPv6"},

		{proxy("mode: userspace"), "mode", `use "nftables"`},
		{proxy("mode: nftable"), "mode", `did you mean "nftables"?`},
		{proxy("metricsBindAddress: 'localhost:1'"), "metricsBindAddress", "not an address"},
		{proxy("nodePortAddresses: [primary, 192.0.2.1]"), "nodePortAddresses[1]", "not a range"},
		{proxy("nftables: {masqueradeBit: 32}"), "masqueradeBit", "out of range"},
		{proxy("iptables: {minSyncPeriod: 1m}"), "minSyncPeriod", "longer than syncPeriod (30s)"},
		{proxy("ipvs: {udpTimeout: -1s}"), "udpTimeout", "negative"},
		{proxy("ipvs: {excludeCIDRs: [a]}"), "excludeCIDRs[0]", "not a range"},

		{nodeLocal("type: HAProxy"), "type", "not known"},
		{nodeLocal("envoyProxy: {imagePullPolicy: Maybe}"), "imagePullPolicy", "not known"},
		{nodeLocal("type: Traefik, traefik: {apiServerBindPort: -1}"), "traefik.apiServerBindPort", "out of range"},
		{"api: {externalAddress: a}, " + nodeLocal("enabled: true"), "enabled", "externalAddress"},
		{"network: {controlPlaneLoadBalancing: {type: VIP}}", "type", "Keepalived"},
		{keepalived("configTemplateVS: a"), "configTemplateVS", "absolute"},
		{vrrp("authPass: a"), "virtualIPs", "required"},
		{vrrp("authPass: a, virtualIPs: [192.0.2.9]"), "virtualIPs[0]", "prefix length"},
		{vrrp("virtualIPs: [192.0.2.9/24]"), "authPass", "required"},
		{vrrp("virtualIPs: [192.0.2.9/24], authPass: 123456789"), "authPass", "too long"},
		{validVRRP("virtualRouterID: 256"), "virtualRouterID", "out of range"},
		{validVRRP("virtualRouterID: 52}, {virtualIPs: [192.0.2.8/24], authPass: a"), "[1].virtualRouterID", "already used"},
		{validVRRP("}, {virtualIPs: [192.0.2.9/32], authPass: a"), "[1].virtualIPs[0]", "already used"},
		{"api: {address: 192.0.2.9}, " + validVRRP(""), "virtualIPs[0]", "already used by spec.api.address"},
		{vrrp("authPass: a, virtualIPs: [10.244.0.9/24]"), "virtualIPs[0]", "inside spec.network.podCIDR"},
		{validVRRP("advertIntervalSeconds: -1"), "advertIntervalSeconds", "out of range"},
		{validVRRP("unicastPeers: [192.0.2.1]"), "unicastSourceIP", "required"},
		{validVRRP("unicastPeers: [192.0.2.1], unicastSourceIP: 192.0.2.1"), "unicastPeers[0]", "only the other"},
		{keepalived("virtualServers: [{}]"), "ipAddress", "required"},
		{virtual("lbAlgo: random"), "lbAlgo", "not known"},
		{virtual("lbKind: direct"), "lbKind", "not known"},
		{virtual("persistenceTimeoutSeconds: 2678401"), "persistenceTimeoutSeconds", "out of range"},

		{"workerProfiles: [{}]", "name", "required"},
		{"workerProfiles: [{name: Big_One}]", "name", "not a valid name"},
		{"workerProfiles: [{name: a}, {name: a}]", "[1].name", "already used"},
		{kubelet("clusterDNS: []"), "clusterDNS", "cannot be set"},
		{kubelet("clusterDomain: a"), "clusterDomain", "cannot be set"},
		{kubelet("staticPodURL: a"), "staticPodURL", "cannot be set"},
		{kubelet("kind: Pod"), "kind", "KubeletConfiguration"},
		{kubelet("cgroupDriver: system"), "cgroupDriver", `did you mean "systemd"?`},
		{kubelet("maxPods: -1"), "maxPods", "out of range"},
		{kubelet("imageGCHighThresholdPercent: 101"), "imageGCHighThresholdPercent", "out of range"},
		{kubelet("imageGCHighThresholdPercent: 50, imageGCLowThresholdPercent: 60"), "imageGCLowThresholdPercent", "not below"},
		{kubelet("shutdownGracePeriodCriticalPods: 1s"), "shutdownGracePeriodCriticalPods", "longer"},
		{kubelet("evictionHard: {memory.availble: 1Gi}"), "memory.availble", `did you mean "memory.available"?`},
		{kubelet("evictionHard: {nodefs.available: 110%}"), "nodefs.available", "not valid"},
		{kubelet("evictionSoftGracePeriod: {pid.available: 90}"), "pid.available", "duration"},
		{kubelet("kubeReserved: {memory: 1GB}"), "memory", "not valid"},

		{"featureGates: [{enabled: true}]", "name", "required"},
		{"featureGates: [{name: A=true}]", "name", "not the name of a gate"},
		{"featureGates: [{name: IPv6SingleStack, enabled: true}]", "name", "--feature-gates"},
		{"featureGates: [{name: A, enabled: true, components: [kubeproxy]}]", "components[0]", `did you mean "kube-proxy"?`},
		{"featureGates: [{name: A, enabled: true}, {name: A, enabled: false}]", "featureGates[1]", "the other way"},
		{"installConfig: {users: {etcdUser: 'a b'}}", "etcdUser", "not a user name"},

		{helm("concurrencyLevel: -1"), "concurrencyLevel", "negative"},
		{helm("repositories: [{url: 'oci://a'}]"), "name", "required"},
		{helm("repositories: [{name: a}]"), "url", "required"},
		{helm("repositories: [{name: a, url: a}]"), "url", "not a URL"},
		{helm("charts: [{chartname: /a, namespace: a}]"), "name", "required"},
		{helm("charts: [{name: a, namespace: a}]"), "chartname", "required"},
		{helm("charts: [{name: a, chartname: /a}]"), "namespace", "required"},
		{chart("}, {name: a, chartname: /b, namespace: b"), "[1].name", "already used"},
		{chart("timeout: 600"), "timeout", "nanoseconds"},
		{chart("timeout: soon"), "timeout", "not a duration"},
		{chart(`values: "a: 1\n\tb: 2"`), "values", "line 2 of this text: a tab"},
		{"extensions: {storage: {type: ceph}}", "storage.type", "not known"},
		{"metricsServer: {patches: [{target: {kind: A}, patch: {type: JSON, content: a}}]}", "target.name", "required"},
		{patch("type: Diff, content: a"), "patch.type", "not known"},
		{patch("type: JSON"), "content", "required"},
		{patch("type: JSON, content: '[a'"), "content", "closing"},
		{"images: {default_pull_policy: never}", "default_pull_policy", `did you mean "Never"?`},
		{"images: {pause: {version: 'a:b'}}", "pause.version", "not an image tag"},
	} {
		r.check(t, problemsOf("spec: {"+r.spec+"}"))
	}
}

func TestQuietlyAccepted(t *testing.T) {
	for _, spec := range []string{
		"api: {externalAddress: 'K8s_1.example.com.:443', sans: ['*.example.com', '2001:db8::1']}",
		"api: {rawArgs: [--v, 2, '--a=b c'], ca: {certificatesExpireAfter: 2m}}",
		"storage: {type: kine}, api: {port: 2379}",
		"storage: {etcd: {peerAddress: 192.0.2.1, extraArgs: {name: c1}}}",
		"network: {serviceCIDR: 11.0.0.0/8, provider: custom}",
		"network: {podCIDR: 10.0.0.0/25}, controllerManager: {extraArgs: {node-cidr-mask-size: 27}}",
		"network: {podCIDR: 10.0.0.0/25}, controllerManager: {rawArgs: [--allocate-node-cidrs=false]}",
		"featureGates: [{name: A, enabled: on, components: [kubelet]}, {name: A, enabled: off, components: [kube-proxy]}]",
		external("etcdPrefix: a, endpoints: ['https://[2001:db8::1]:2379', 'unix:///run/etcd']"),
		proxy("mode: ipvs, ipvs: {strictARP: true}, iptables: {masqueradeAll: true}, metricsBindAddress: 127.0.0.1"),
		proxy("disabled: true, mode: iptables") + ", api: {port: 10249}",
		router("hairpinMode: true"),
		validVRRP(""),
		// Nothing listens on the default userSpaceProxyBindPort.
		"api: {port: 6444}, " + validVRRP("unicastSourceIP: 192.0.2.1, unicastPeers: [192.0.2.2]"),
		nodeLocal("enabled: true, envoyProxy: {apiServerBindPort: 7000}"),
		kubelet("featureGates: {SeccompDefault: yes}, logging: {flushFrequency: 5s}, reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]"),
	} {
		_, findings := mustParse(t, "spec: {"+spec+"}")
		wantEqual(t, spec, findings, nil)
	}
}
