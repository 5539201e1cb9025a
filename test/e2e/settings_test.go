package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/lab"
	labcluster "atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/pki"
)

const settingsConfig = `
spec:
  api:
    externalAddress: %s
    port: 443
    sans: [api.site.test]
    extraArgs: {enable-admission-plugins: NamespaceAutoProvision, service-node-port-range: 20000-20009}
  network:
    clusterDomain: site.internal
    kuberouter: {autoMTU: false, mtu: 1300}
  konnectivity: {agentPort: 8200}
  workerProfiles:
  - {name: small, values: {maxPods: %d}}
`

// TestSettings leaves every default that a path, a port or a name has.
func TestSettings(t *testing.T) {
	t.Parallel()
	const oddDir = `/srv/my "k8s" $data`
	s := newSite(t)
	controller, w := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "w1"})
	controller.write(t, configFile, fmt.Sprintf(settingsConfig, controller.Address(), 17))
	controller.write(t, "/etc/passwd", "etcd:x:998:998::/:/bin/false\n")

	ownCA := pki.PairIn(t.TempDir(), "ca")
	must(t, pki.FoundAuthority(ownCA, "the site's own", time.Hour))
	authority, err := pki.LoadAuthority(ownCA)
	must(t, err)
	key, err := pki.EnsureKey(ownCA.Key, account.Account{})
	must(t, err)
	keyPEM, err := pki.EncodeKey(key)
	must(t, err)
	controller.write(t, oddDir+"/pki/ca.crt", string(authority.CertPEM))
	controller.write(t, oddDir+"/pki/ca.key", string(keyPEM))

	c := found(t, controller, "controller", "--data-dir", oddDir)
	token := c.token(t)
	w.refuses(t, []string{"worker", token, "--data-dir", oddDir, "--profile=smal", "--kubelet-extra-args=--hostname-override=edge-1"}, `no worker profile "smal"`, "default, small")
	probe, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), "probe.tar"))
	must(t, err)
	w.write(t, oddDir+"/images/probe.tar", string(probe))
	w.start(t, "worker", token, "--data-dir", oddDir, "--kubelet-root-dir=/var/lib/kubelet", "--profile=small", "--labels=site=north", "--taints=edge=yes:NoSchedule",
		"--kubelet-extra-args=--hostname-override=edge-1 "+labcluster.KubeletArgs)
	awaitHealthy(t, w)
	c.run(t, probePod("one", w, func(pod *corev1.Pod) { pod.Spec.NodeName = "edge-1" }))

	equal(t, "the worker's CA", w.read(t, oddDir+"/pki/ca.crt"), string(authority.CertPEM))
	node := c.node(t, "edge-1")
	equal(t, "the pod capacity", node.Status.Capacity.Pods().Value(), 17)
	equal(t, "the label", node.Labels["site"], "north")
	c.awaitTaints(t, "edge-1", "edge=yes:NoSchedule")
	c.awaitFetch(t, "one", "https://kubernetes.default.svc.site.internal/version", "401 ")
	must(t, containing(w.inNetwork(t, "", "ip", "link", "show", "atoll0"), "mtu 1300"))
	must(t, containing(c.kubectl(t, "get", "--raw=/version", "--tls-server-name=api.site.test"), "v1.37.2"))
	nodePort := c.kubectl(t, "create", "service", "nodeport", "ranged", "--tcp=80", "-o", "jsonpath={.spec.ports[0].nodePort}")
	equal(t, "the node port's range", nodePort[:len(nodePort)-1], "2000")
	etcd, err := controller.process("etcd")
	must(t, err)
	equal(t, "etcd's user", etcd.UID, 998)
	apiServer, err := controller.process("kube-apiserver")
	must(t, err)
	must(t, containing(strings.Join(apiServer.Args, " "), "NamespaceAutoProvision,NodeRestriction"))
	equal(t, "root running the API server", apiServer.UID == 0, false)
	if strings.Contains(w.atoll(t, "status", "-o", "json"), token[:60]) {
		t.Error("status shows the token")
	}

	// A changed profile reaches a running worker, and its pods stay.
	before := workload(t, w)
	controller.write(t, configFile, fmt.Sprintf(settingsConfig, controller.Address(), 23))
	controller.restart(t)
	awaitHealthy(t, controller)
	eventually(t, func() error { return containing(c.node(t, "edge-1").Status.Capacity.Pods().String(), "23") })
	sameWorkload(t, before, w)

	// Settings that the worker cannot use leave it running with those it had, also over a restart.
	controller.write(t, configFile, strings.Replace(fmt.Sprintf(settingsConfig, controller.Address(), 31), "  network:", "  network:\n    kubeProxy: {mode: iptables}", 1))
	controller.restart(t)
	for range 2 {
		w.awaitStatus(t, "keeps its earlier settings", "needs the host's iptables")
		c.awaitFetch(t, "one", "https://kubernetes.default.svc.site.internal/version", "401 ")
		c.awaitLogs(t, "one")
		w.restart(t)
	}

	// Nor does a flag that kube-proxy rejects end the daemon, which then learns of the correction.
	controller.write(t, configFile, strings.Replace(fmt.Sprintf(settingsConfig, controller.Address(), 23), "  network:", "  network:\n    kubeProxy: {rawArgs: [--typo]}", 1))
	controller.restart(t)
	w.awaitStatus(t, "node-services", "unknown flag: --typo")
	controller.write(t, configFile, fmt.Sprintf(settingsConfig, controller.Address(), 23))
	controller.restart(t)
	awaitHealthy(t, w)

	w.stop(t)
	w.atoll(t, "reset", "--data-dir", oddDir, "--kubelet-root-dir=/var/lib/kubelet")
	equal(t, "the number of pod processes after reset", len(workload(t, w)), 0)
}
