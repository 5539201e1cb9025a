package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/network"
)

// loneScene is one host with SQLite, the host's iptables, and both families with IPv6 first.
func loneScene() scene {
	const proxy = "network.kubeProxy."
	// The lab's kernel may lack IPVS, so these rows show no more than that kube-proxy is given the section.
	handedOver := func(line string) sign { return onController.has("/run/k0s/node-services/kube-proxy.yaml", line) }
	return scene{"Lone", []effect{
		{"--single", "true", onController.prints("token create", "--single")},
		{"--iptables-mode", "legacy", onController.tool("ip6tables-legacy-save", "KUBE-SERVICES")},
		{"--exclude-from-plans", "controller", func(t *testing.T, r rig) error {
			r.replacePlan(t, executableCommand(build{version: "v1.99.0+atoll.0", url: "http://192.0.2.1/never"}, everyHost))
			r.awaitPlan(t, "Restricted", "--exclude-from-plans=controller")
			return nil
		}},
		{"--enable-fleet", "true", onController.prints("kubectl get clustertmpl -A", "proxmox-k3s")},
		{"--fleet-period", "77s", func(_ *testing.T, r rig) error {
			manager, err := r.controller.process("fleet")
			return errors.Join(err, containing(strings.Join(manager.Args, " "), "--period=1m17s"))
		}},
		{"--verbose", "false", func(t *testing.T, r rig) error {
			return unless(!strings.Contains(r.controller.log(t), "level=INFO"), "the log has progress")
		}},
		{"storage.type", "kine", allOf(onController.runs("kine"), onController.doesNotRun("etcd"))},
		{"storage.kine.dataSource", "'sqlite://" + dataDir + "/db/other.db'", onController.has(dataDir+"/db/other.db", "SQLite")},
		{"storage.kine.extraArgs", "{metrics-bind-address: '127.0.0.1:7007'}", onController.serves("http://127.0.0.1:7007/metrics", "kine_")},
		{"storage.kine.rawArgs", "[--compact-batch-size=777]", onController.runs("kine", "--compact-batch-size=777")},
		{"installConfig.users.kineUser", "store", onController.runs("kine", "uid=901")},
		{"network.dualStack.enabled", "true", apiHas("/api/v1/namespaces/default/pods/one", `{"ip":"10.244.`, `{"ip":"fd`)},
		{"network.dualStack.IPv6podCIDR", "'fd02::/108'", apiHas("/api/v1/namespaces/default/pods/one", `"podIP":"fd02::`)},
		{"network.dualStack.IPv6serviceCIDR", "'fd03::/108'", podGets("https://[fd03::1]/version", "401 ")},
		{"network.primaryAddressFamily", "IPv6", allOf(onController.prints("status", "2001:db8::a"), podGets("https://kubernetes.default/version", "401 "))},
		{"network.kuberouter.hairpinMode", "true", onController.tool("bridge -details link", "hairpin on")},
		{proxy + "mode", "iptables", onController.serves("http://"+proxyMetrics+"/proxyMode", "iptables")},
		{proxy + "metricsBindAddress", proxyMetrics, onController.reaches(proxyMetrics)},
		{proxy + "iptables.masqueradeBit", "12", onController.tool("iptables-legacy-save", "0x1000/0x1000")},
		{proxy + "iptables.masqueradeAll", "true", proxyRunsWith("iptables", `"masqueradeAll":true`)},
		{proxy + "iptables.localhostNodePorts", "false", proxyRunsWith("iptables", `"localhostNodePorts":false`)},
		{proxy + "iptables.syncPeriod", "42s", proxyRunsWith("iptables", `"syncPeriod":"42s"`)},
		{proxy + "iptables.minSyncPeriod", "3s", proxyRunsWith("iptables", `"minSyncPeriod":"3s"`)},
		{proxy + "ipvs.scheduler", "lc", proxyRunsWith("ipvs", `"scheduler":"lc"`)},
		{proxy + "ipvs.excludeCIDRs", "[203.0.113.0/24]", proxyRunsWith("ipvs", "203.0.113.0/24")},
		{proxy + "ipvs.strictARP", "true", proxyRunsWith("ipvs", `"strictARP":true`)},
		{proxy + "ipvs.tcpTimeout", "51s", proxyRunsWith("ipvs", `"tcpTimeout":"51s"`)},
		{proxy + "ipvs.tcpFinTimeout", "52s", proxyRunsWith("ipvs", `"tcpFinTimeout":"52s"`)},
		{proxy + "ipvs.udpTimeout", "53s", proxyRunsWith("ipvs", `"udpTimeout":"53s"`)},
		{proxy + "ipvs.syncPeriod", "54s", handedOver("syncPeriod: 54s")},
		{proxy + "ipvs.minSyncPeriod", "5s", handedOver("minSyncPeriod: 5s")},
		{"extensions.storage.type", "openebs_local_storage", apiHas("/apis/storage.k8s.io/v1/storageclasses/openebs-hostpath")},
		{"extensions.storage.create_default_storage_class", "true", apiHas("/apis/storage.k8s.io/v1/storageclasses/openebs-hostpath", `is-default-class":"true"`)},
		{"backup.disabled", "true", func(_ *testing.T, r rig) error {
			return unless(len(scheduledIn(r.controller.Path(dataDir+"/backups"))) == 0, "there is a backup")
		}},
		// Last, as it ends the cluster.
		{"--api-server-stop-timeout", "1s", killsAFrozenAPIServer},
	}, func(t *testing.T, s site, given settings) rig {
		h := s.host(t, lab.HostSpec{Name: "lone", Families: network.DualStack})
		h.lendPrograms(t)
		h.write(t, "/etc/passwd", "root:x:0:0::/:/bin/false\nstore:x:901:901::/:/bin/false\n")
		// Were backups on, this would have one taken at once.
		h.write(t, configFile, strings.Replace(given.config, "disabled: true", "disabled: true, schedule: '@every 1s'", 1))
		h.load(t, "probe.tar")
		r := rig{cluster: found(t, h, withPods(append([]string{"controller"}, given.controller...)...)...), w1: h}
		r.run(t, probePod("one", h))
		return r
	}}
}

func killsAFrozenAPIServer(t *testing.T, r rig) error {
	server, err := r.controller.process("kube-apiserver")
	must(t, errors.Join(err, syscall.Kill(server.PID, syscall.SIGSTOP)))
	r.controller.stop(t)
	return onController.logs("did not stop in time and is killed", "component=kube-apiserver limit=1s")(t, r)
}

// outsideScene leaves all that it can to others: the datastore, a balancer, the runtime, the network and a cloud.
func outsideScene() scene {
	const external = "storage.etcd.externalCluster."
	stored := allOf(onController.doesNotRun("etcd"), onOutsider.has("/var/lib/etcd/member/wal/*.wal", "/site/namespaces/default"))
	return scene{"Outside", []effect{
		{external + "endpoints", "['https://192.0.2.12:2379']", stored},
		{external + "etcdPrefix", "site", stored},
		{external + "caFile", "/etc/site/ca.crt", stored},
		{external + "clientCertFile", "/etc/site/tls.crt", stored},
		{external + "clientKeyFile", "/etc/site/tls.key", stored},
		{"api.externalAddress", "198.51.100.10", apiHas("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", `"198.51.100.10"`)},
		{"konnectivity.externalAddress", "203.0.113.10", onWorker.tool("ss -Htn dport = :8132", "203.0.113.10")},
		{"network.provider", "custom", apiHas("/api/v1/nodes/w1", "cni plugin not initialized")},
		{"network.kubeProxy.disabled", "true", allOf(onWorker.runs("node-services", "coredns"), onWorker.isRefused("127.0.0.1:10249"))},
		{"network.nodeLocalLoadBalancing.type", "Traefik", onWorker.isRefused("127.0.0.1:7443")},
		{"network.nodeLocalLoadBalancing.traefik.apiServerBindPort", "7008", onWorker.reaches("127.0.0.1:7008")},
		{"--disable-components", "kube-scheduler,helm", allOf(onController.doesNotRun("kube-scheduler"), apiLacks("/apis", "helm.k0sproject.io"))},
		{"worker --cri-socket", "remote:unix://" + ownRuntimeSocket, onWorker.runs("containerd", "/etc/own.toml")},
		{"worker --enable-cloud-provider", "true", apiHas("/api/v1/nodes/w1", "node.cloudprovider.kubernetes.io/uninitialized")},
	}, func(t *testing.T, s site, given settings) rig {
		c1 := s.host(t, lab.HostSpec{Name: "c1", Further: []lab.Card{{Segment: 1}, {Segment: 2}}})
		w1 := s.host(t, lab.HostSpec{Name: "w1", Address: netip.MustParseAddr("192.0.2.11")})
		_, db, _ := serveEtcd(t, s, []host{c1})
		c1.write(t, configFile, given.config)
		w1.runOwnContainerd(t)
		r := rig{found(t, c1, append([]string{"controller"}, given.controller...)...), w1, db}
		w1.start(t, withPods(append([]string{"worker", r.token(t)}, given.worker...)...)...)
		return r
	}}
}

// preparedScene starts nothing.
func preparedScene() scene {
	const dir = "/srv/noexec"
	var args []string
	without := func(flag string, parts ...string) sign {
		return func(t *testing.T, r rig) error {
			r.controller.refuses(t, append(args, flag+"=false"), parts...)
			return nil
		}
	}
	return scene{"Prepared", []effect{
		{"--init-only", "true", allOf(onController.has(dir+"/pki/server.crt"), onController.doesNotRun("kine"))},
		{"--ignore-pre-flight-checks", "true", without("--ignore-pre-flight-checks", "noexec")},
		{"--feature-gates", "IPv6SingleStack=true", without("--feature-gates=IPv6SingleStack", "needs a feature gate")},
		{"network.podCIDR", "'fd00::/108'", onController.has(dir+"/cluster.json", "fd00::/108")},
		{"network.serviceCIDR", "'fd01::/108'", onController.has(dir+"/cluster.json", "fd01::/108")},
	}, func(t *testing.T, s site, given settings) rig {
		h := s.host(t, lab.HostSpec{Name: "c1", Families: network.IPv6Only})
		must(t, h.InMounts(func() error {
			return errors.Join(os.MkdirAll(dir, 0o755), unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOEXEC, ""))
		}))
		h.write(t, configFile, given.config)
		args = append([]string{"controller", "--single", fmt.Sprint("--data-dir=", dir)}, given.controller...)
		h.atoll(t, args...)
		return rig{cluster: cluster{controller: h}}
	}}
}
