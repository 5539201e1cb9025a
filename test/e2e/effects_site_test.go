package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"

	helm "atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/lab"
	labcluster "atoll.dev/atoll/internal/lab/cluster"
)

// siteScene is a controller with two cards and etcd, a worker, and a host with a registry, charts and a bucket.
func siteScene() scene {
	return scene{"Site", slices.Concat(controlPlaneEffects(), networkEffects(), chartEffects(), backupEffects(), nodeEffects()), startSiteScene}
}

func startSiteScene(t *testing.T, s site, given settings) rig {
	c1 := s.host(t, lab.HostSpec{Name: "c1", Segment: 1, Further: []lab.Card{{Address: netip.MustParseAddr("192.0.2.10")}}})
	w1, registry := s.host(t, lab.HostSpec{Name: "w1"}), s.registry(t, registrySpec{tls: true, login: true})
	registry.trust(t, c1)
	registry.host.serveRegistry(t, registrySpec{port: 5001}).push(t, "probe.tar", "mirror/only-mirrored:1")
	w1.write(t, "/etc/k0s/containerd.d/certs.d/192.0.2.200:5001/hosts.toml", `server = "http://192.0.2.200:5001"`)
	(&smallSite{cluster: cluster{controller: c1}, s3: registry.host}).serveS3(t, "--region=north")
	registry.helmRepository(t, helmArchive(t, "notes", "1.0.0"), helmArchive(t, "notes", "2.0.0"), helmArchive(t, "store", "1.0.0")).alsoToCertifiedClients(t, registry)
	c1.mountDisk(t, nasDir, "300m")
	c1.write(t, "/etc/passwd", "store:x:901:901::/:/bin/false\napi:x:902:902::/:/bin/false\nplanner:x:903:903::/:/bin/false\n")
	c1.write(t, "/srv/site.yaml", given.config)
	c1.load(t, "probe.tar")
	r := rig{found(t, c1, withPods(append([]string{"controller"}, given.controller...)...)...), w1, registry.host}
	w1.write(t, "/srv/token", r.token(t))
	w1.write(t, "/srv/node/images/probe.tar", c1.read(t, dataDir+"/images/probe.tar"))
	w1.start(t, append([]string{"worker"}, given.worker...)...)
	eventually(t, func() error { return onWorker.has("/srv/node/worker-profile.yaml")(t, r) })
	r.run(t, probePod("one", w1, onNode("edge-1")), probePod("mirrored", w1, onNode("edge-1"), func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = "192.0.2.200:1/only-mirrored:1", corev1.PullAlways
	}))
	r.expose(t, "one", probePort)
	r.kubectl(t, "patch", "service", "one", "-p", `{"spec": {"type": "LoadBalancer", "ports": [{"port": 8080, "nodePort": 20001}]}}`)
	c1.write(t, "/srv/claim.yaml", volumeUser)
	r.kubectl(t, "apply", "-f", "/srv/claim.yaml")
	return r
}

func onNode(name string) func(*corev1.Pod) { return func(pod *corev1.Pod) { pod.Spec.NodeName = name } }

const volumeUser = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: keeper}, spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
  containers: [{name: probe, image: "` + probeImage + `", volumeMounts: [{name: data, mountPath: /data}]}]}}`

// alsoToCertifiedClients serves the repository on port 8444 too, to clients that have /etc/site/tls.crt.
func (h *helmRepository) alsoToCertifiedClients(t *testing.T, r *registry) {
	pair, err := tls.X509KeyPair([]byte(r.host.read(t, r.dir()+"/tls.crt")), []byte(r.host.read(t, r.dir()+"/tls.key")))
	must(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	config.ClientCAs.AppendCertsFromPEM([]byte(r.host.read(t, "/etc/site/ca.crt")))
	listener := tls.NewListener(r.host.listen(t, ":8444"), config)
	go func() { _ = h.server.Serve(listener) }()
}

func controlPlaneEffects() []effect {
	const gate = "--feature-gates=ContextualLogging=false"
	return []effect{
		{"--config", "/srv/site.yaml", onController.prints("status -o json", "/srv/site.yaml")},
		{"--enable-dynamic-config", "true", apiHas("/apis/k0s.k0sproject.io/v1beta1/clusterconfigs", `"name":"small"`)},
		{"--enable-worker", "true", apiHas("/api/v1/nodes/c1", "control-plane")},
		{"--no-taints", "true", apiLacks("/api/v1/nodes/c1", "NoSchedule")},
		{"--kube-controller-manager-extra-args", "--concurrent-gc-syncs=7", onController.runs("kube-controller-manager", "--concurrent-gc-syncs=7")},
		{"--logging", "kube-scheduler=2", onController.runs("kube-scheduler", "--v=2")},
		{"--metrics-bind-address", "192.0.2.10:10300", onOutsider.serves("http://192.0.2.10:10300/metrics", "atoll_")},
		{"api.address", "192.0.2.10", apiHas("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", `"192.0.2.10"`)},
		{"api.onlyBindToAddress", "true", onOutsider.isRefused("198.51.100.10:7001")},
		{"api.port", "7001", onOutsider.reaches("192.0.2.10:7001")},
		{"api.k0sApiPort", "7002", onOutsider.reaches("192.0.2.10:7002")},
		{"api.sans", "[api.site.test]", onController.prints("kubectl get --raw=/version --tls-server-name=api.site.test", "gitVersion")},
		{"api.ca.expiresAfter", "5000h", lasts("ca.crt", 5000*time.Hour)},
		{"api.ca.certificatesExpireAfter", "500h", lasts("server.crt", 500*time.Hour)},
		{"api.extraArgs", "{service-node-port-range: 20000-20009}", apiHas("/api/v1/namespaces/default/services/one", `"nodePort":20001`)},
		{"api.rawArgs", "[--max-requests-inflight=333]", onController.runs("kube-apiserver", "--max-requests-inflight=333")},
		{"storage.etcd.peerAddress", "198.51.100.10", onOutsider.reaches("198.51.100.10:2380")},
		{"storage.etcd.ca.expiresAfter", "6000h", lasts("etcd/ca.crt", 6000*time.Hour)},
		{"storage.etcd.ca.certificatesExpireAfter", "600h", lasts("etcd/peer.crt", 600*time.Hour)},
		{"storage.etcd.extraArgs", "{name: first}", onController.prints("etcd member-list", `"first"`)},
		{"storage.etcd.rawArgs", "[--snapshot-count=4444]", onController.runs("etcd", "--snapshot-count=4444")},
		{"controllerManager.extraArgs", "{node-cidr-mask-size: '26'}", apiHas("/api/v1/nodes/edge-1", `/26"`)},
		{"controllerManager.rawArgs", "[--kube-api-burst=33]", onController.runs("kube-controller-manager", "--kube-api-burst=33")},
		{"scheduler.extraArgs", "{secure-port: '7003'}", onController.reaches("127.0.0.1:7003")},
		{"scheduler.rawArgs", "[--kube-api-burst=34]", onController.runs("kube-scheduler", "--kube-api-burst=34")},
		{"konnectivity.agentPort", "7004", onWorker.tool("ss -Htn dport = :7004", "192.0.2.10")},
		{"featureGates.0.name", "ContextualLogging", onController.runs("kube-scheduler", gate)},
		{"featureGates.0.enabled", "false", apiHas("/api/v1/nodes/edge-1/proxy/configz", `"ContextualLogging":false`)},
		{"featureGates.0.components", "[kube-scheduler, kubelet]", func(t *testing.T, r rig) error {
			return unless(onController.runs("kube-apiserver", gate)(t, r) != nil, "the API server has the gate too")
		}},
		{"installConfig.users.etcdUser", "store", onController.runs("etcd", "uid=901")},
		{"installConfig.users.kubeAPIserverUser", "api", onController.runs("kube-apiserver", "uid=902")},
		{"installConfig.users.kubeSchedulerUser", "planner", onController.runs("kube-scheduler", "uid=903")},
		{"metricsServer.patches", labelPatch("metrics-server"), apiHas("/api/v1/namespaces/kube-system/services/metrics-server", `"patched":"here"`)},
	}
}

func labelPatch(service string) string {
	return "[{target: {kind: Service, name: " + service + ", namespace: kube-system}, patch: {type: MergePatch, content: '{metadata: {labels: {patched: here}}}'}}]"
}

func networkEffects() []effect {
	const (
		proxy, balancing = "network.kubeProxy.", "network.controlPlaneLoadBalancing."
		instance         = balancing + "keepalived.vrrpInstances.0."
	)
	virtual := onOutsider.reaches("198.51.100.100:7001")
	return []effect{
		{"network.podCIDR", "172.20.0.0/16", apiHas("/api/v1/namespaces/default/pods/one", `"podIP":"172.20.`)},
		{"network.serviceCIDR", "172.21.0.0/16", podGets("https://172.21.0.1/version", "401 ")},
		{"network.clusterDomain", "site.internal", podGets("https://kubernetes.default.svc.site.internal/version", "401 ")},
		{"network.kuberouter.autoMTU", "false", onWorker.tool("ip link show atoll0", "mtu 1300")},
		{"network.kuberouter.mtu", "1300", onWorker.tool("ip link show master atoll0", "mtu 1300")},
		{"network.kuberouter.hairpin", "Disabled", onWorker.tool("bridge -details link", "hairpin off")},
		{"network.coreDNS.patches", labelPatch("kube-dns"), apiHas("/api/v1/namespaces/kube-system/services/kube-dns", `"patched":"here"`)},
		{"network.nodeLocalLoadBalancing.enabled", "true", onWorker.has("/srv/node/kubelet.conf", "https://127.0.0.1:")},
		{"network.nodeLocalLoadBalancing.envoyProxy.apiServerBindPort", "7005", onWorker.reaches("127.0.0.1:7005")},
		{"network.loadBalancer.enabled", "true", apiHas("/api/v1/namespaces/default/services/one", `"ingress"`)},
		{"network.loadBalancer.addresses", "[192.0.2.50]", onOutsider.serves("http://192.0.2.50:8080/hostname", "one")},
		{proxy + "metricsBindAddress", proxyMetrics, onWorker.serves("http://"+proxyMetrics+"/proxyMode", "nftables")},
		{proxy + "healthzBindAddress", "0.0.0.0:10302", onOutsider.serves("http://192.0.2.11:10302/healthz", "lastUpdated")},
		{proxy + "nodePortAddresses", "[198.51.100.0/24]", allOf(onOutsider.reaches("198.51.100.10:20001"), onOutsider.isRefused("192.0.2.11:20001"))},
		{proxy + "nftables.masqueradeBit", "11", onWorker.tool("nft list table ip kube-proxy", "0x00000800")},
		{proxy + "nftables.masqueradeAll", "true", proxyRunsWith("nftables", `"masqueradeAll":true`)},
		{proxy + "nftables.syncPeriod", "41s", proxyRunsWith("nftables", `"syncPeriod":"41s"`)},
		{proxy + "nftables.minSyncPeriod", "2s", proxyRunsWith("nftables", `"minSyncPeriod":"2s"`)},
		{proxy + "extraArgs", "{v: '1'}", onWorker.runs("node-services", "--v=1")},
		{proxy + "rawArgs", "[--log-flush-frequency=3s]", onWorker.runs("node-services", "--log-flush-frequency=3s")},
		{balancing + "enabled", "true", virtual},
		{balancing + "type", "Keepalived", virtual},
		{balancing + "keepalived.disableLoadBalancer", "true", virtual},
		{instance + "virtualIPs", "[198.51.100.100/32, 203.0.113.100/32]", onController.tool("ip address", "203.0.113.100/32")},
		// Without it, the segment of the first address would choose eth0.
		{instance + "interface", "eth1", onController.tool("ip address show eth1", "198.51.100.100/32")},
		{instance + "authPass", "sesame", advertHas(16, []byte("sesame")...)},
		{instance + "virtualRouterID", "77", advertHas(1, 77)},
		{instance + "advertIntervalSeconds", "2", advertHas(5, 2)},
		{instance + "unicastPeers", "[192.0.2.200]", advertHas(0, 0x21)},
		{instance + "unicastSourceIP", "198.51.100.10", advertHas(0, 0x21)},
	}
}

// advertHas waits for a VRRP packet from the controller's other address to the outsider's own.
func advertHas(offset int, want ...byte) sign {
	return func(_ *testing.T, r rig) error {
		var conn net.PacketConn
		if err := r.outsider.InNetwork(func() (err error) {
			conn, err = net.ListenPacket("ip4:112", r.outsider.Address().String())
			return err
		}); err != nil {
			return err
		}
		defer conn.Close()
		packet := make([]byte, 64)
		err := conn.SetDeadline(time.Now().Add(5 * time.Second))
		_, from, readErr := conn.ReadFrom(packet)
		return errors.Join(err, readErr, unless(fmt.Sprint(from) == "198.51.100.10" && slices.Equal(packet[offset:offset+len(want)], want), "%s sent % x", from, packet))
	}
}

func chartEffects() []effect {
	const (
		repositories, charts = "extensions.helm.repositories.", "extensions.helm.charts."
		objects              = "/apis/helm.k0sproject.io/v1beta1/namespaces/kube-system/charts/" + helm.ConfigPrefix
	)
	fetched := apiHas("/api/v1/namespaces/apps/configmaps/first", `"text":"1.0.0 mine"`)
	unverified := apiHas(objects+"store", `"status":"deployed"`)
	// Two charts never get ready. They would come first by name, and keep the others waiting.
	stuck := apiHas("/api/v1/namespaces/apps/persistentvolumeclaims", "-stuck")
	return []effect{
		{repositories + "0.name", "guarded", fetched},
		{repositories + "0.url", "'https://192.0.2.200:8444'", fetched},
		{repositories + "0.username", registryUser, fetched},
		{repositories + "0.password", registryPassword, fetched},
		{repositories + "0.caFile", registryCAFile, fetched},
		{repositories + "0.certFile", "/etc/site/tls.crt", fetched},
		{repositories + "0.keyfile", "/etc/site/tls.key", fetched},
		{repositories + "1.name", "open", unverified},
		{repositories + "1.url", "'https://192.0.2.200:8443'", unverified},
		{repositories + "1.username", registryUser, unverified},
		{repositories + "1.password", registryPassword, unverified},
		{repositories + "1.insecure", "true", unverified},
		{charts + "0.name", "first", fetched},
		{charts + "0.chartname", "guarded/notes", fetched},
		{charts + "0.namespace", "apps", fetched},
		{charts + "0.version", "1.0.0", fetched},
		{charts + "0.values", "'text: mine'", fetched},
		{charts + "0.timeout", "7m", apiHas(objects+"first", `"timeout":"7m`)},
		{charts + "0.forceUpgrade", "false", apiHas(objects+"first", `"forceUpgrade":false`)},
		{charts + "1", "{name: store, chartname: open/store, namespace: apps}", unverified},
		{charts + "2", "{name: a-stuck, chartname: open/notes, namespace: apps, values: 'claim: a-stuck', order: 1}", stuck},
		{charts + "3.name", "b-stuck", stuck},
		{charts + "3.chartname", "open/notes", stuck},
		{charts + "3.namespace", "apps", stuck},
		{charts + "3.values", "'claim: b-stuck'", stuck},
		{charts + "3.order", "1", allOf(fetched, unverified)},
		{"extensions.helm.concurrencyLevel", "1", func(t *testing.T, r rig) error {
			started := helmCluster{r.cluster}.history(t, "a-stuck") + helmCluster{r.cluster}.history(t, "b-stuck")
			return unless(started == "pending-install", "the two charts that never get ready have the states %q", started)
		}},
		{"images.default_pull_policy", "Never", apiHas("/api/v1/namespaces/apps/pods/store-0", `"imagePullPolicy":"Never"`)},
		{"images.repository", "'192.0.2.200:5001/mirror'", apiHas("/api/v1/namespaces/default/pods/mirrored", `"phase":"Running"`)},
	}
}

func backupEffects() []effect {
	key, _ := age.GenerateX25519Identity()
	inBucket := onOutsider.has("/srv/bucket/site/atoll_*")
	// A backup's name has its time, so another oldest one shows that the first has made way.
	var oldest string
	return []effect{
		{"backup.schedule", "'@every 5s'", onController.prints("status", "Last backup: ")},
		{"backup.directory", "/srv/backups", onController.has("/srv/backups/atoll_*")},
		{"backup.keep", "1", func(_ *testing.T, r rig) error {
			kept := scheduledIn(r.controller.Path("/srv/backups"))
			if oldest == "" && len(kept) > 0 {
				oldest = filepath.Base(kept[0])
			}
			return unless(len(kept) == 1 && filepath.Base(kept[0]) != oldest, "the backups are %q", kept)
		}},
		{"backup.encryptTo", "[" + key.Recipient().String() + "]", onController.has("/srv/backups/atoll_*", "age-encryption.org")},
		{"backup.copies.directory", nasDir, onController.has(nasDir + "/atoll_*")},
		{"backup.copies.workers", "[edge-1]", onWorker.has("/srv/node/backups/atoll_*")},
		{"backup.copies.s3.endpoint", "'https://192.0.2.200:7070'", inBucket},
		{"backup.copies.s3.bucket", "bucket", inBucket},
		{"backup.copies.s3.prefix", "site", inBucket},
		{"backup.copies.s3.region", "north", inBucket},
		{"backup.copies.s3.accessKeyID", "site", inBucket},
		{"backup.copies.s3.secretAccessKey", s3Secret, inBucket},
		{"backup.copies.s3.caFile", "/etc/site/ca.crt", inBucket},
	}
}

func nodeEffects() []effect {
	const node = "/api/v1/nodes/edge-1"
	return []effect{
		{"workerProfiles.0.name", "small", apiHas("/api/v1/namespaces/kube-system/configmaps", "worker-config-small-")},
		{"workerProfiles.0.values", "{maxPods: 17}", apiHas(node, `"pods":"17"`)},
		{"localStorage.enabled", "true", apiHas("/api/v1/namespaces/default/persistentvolumeclaims/data", `"phase":"Bound"`)},
		{"localStorage.path", "/srv/volumes", onController.has("/srv/volumes/pvc-*/data")},
		{"worker --profile", "small", apiHas(node, `"pods":"17"`)},
		{"worker --token-file", "/srv/token", apiHas(node)},
		{"worker --labels", "site=north", apiHas(node, `"site":"north"`)},
		{"worker --taints", "edge=yes:NoSchedule", apiHas(node, `{"key":"edge","value":"yes","effect":"NoSchedule"}`)},
		{"worker --kubelet-extra-args", "--hostname-override=edge-1 " + labcluster.KubeletArgs, apiHas(node)},
		{"worker --data-dir", "/srv/node", onWorker.has("/srv/node/containerd")},
		{"worker --kubelet-root-dir", "/srv/kubelet", onWorker.has("/srv/kubelet/pods/*")},
		{"worker --status-socket", "/srv/status.sock", onWorker.prints("status --status-socket=/srv/status.sock", "Role: worker")},
		{"worker --debug", "true", onWorker.serves("http://127.0.0.1:7006/debug/pprof/", "goroutine")},
		{"worker --debugListenOn", "127.0.0.1:7006", onWorker.isRefused("127.0.0.1:6060")},
	}
}
