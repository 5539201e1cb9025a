package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/network"
)

func probeURL(addr string, port int, path string) string {
	return "http://" + net.JoinHostPort(addr, fmt.Sprint(port)) + path
}

// reachEachOther has each probe ask each other one, at every address, which address it sees.
func (c cluster) reachEachOther(t *testing.T, families int, pods ...string) {
	for _, from := range pods {
		own := c.pod(t, from).Status.PodIPs
		equal(t, "the number of addresses of "+from, len(own), families)
		for _, to := range pods {
			for family, theirs := range c.pod(t, to).Status.PodIPs {
				c.awaitFetch(t, from, probeURL(theirs.IP, probePort, "/client"), "200 "+own[family].IP)
			}
		}
	}
}

// exposeInAllFamilies makes a NodePort Service in front of a probe, and returns its cluster addresses.
func (c cluster) exposeInAllFamilies(t *testing.T, pod string, nodePort int32) []string {
	service, err := c.CoreV1().Services(namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: pod},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeNodePort, IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack), Selector: map[string]string{"probe": pod},
			Ports: []corev1.ServicePort{{Port: probePort, TargetPort: intstr.FromInt32(probePort), NodePort: nodePort}},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	return service.Spec.ClusterIPs
}

// TestDualStack has two nodes with both families on one segment, and a third without IPv6 on another.
func TestDualStack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	dual := func(name string) host { return s.host(t, lab.HostSpec{Name: name, Families: network.DualStack}) }
	c1, w1, outsider, w2 := dual("c1"), dual("w1"), dual("outsider"), s.host(t, lab.HostSpec{Name: "w2", Segment: 1})
	const config = "spec: {network: {dualStack: {enabled: true, IPv6podCIDR: 'fd00::/108', IPv6serviceCIDR: 'fd01::/108'}}}"
	c1.write(t, configFile, config)
	c1.load(t, "probe.tar")
	c := found(t, c1, withPods("controller", "--enable-worker", "--no-taints")...)
	// Its runtime is not atoll's, and has to find the built-in network all the same.
	w2.install(t, "/opt/cni/bin", "../programs/bridge", "../programs/host-local", "../programs/loopback", "../programs/portmap", "../programs/bandwidth")
	w2.runOwnContainerd(t)
	w2.write(t, tokenFile, c.token(t))
	w2.start(t, withPods("worker", "--token-file", tokenFile, "--cri-socket", "remote:"+ownRuntimeSocket)...)
	c.join(t, w1)
	awaitHealthy(t, w2)
	c.run(t, probePod("zero", c1), probePod("one", w1, hostPort(8001)), probePod("two", w2))

	t.Run("Pods", func(t *testing.T) {
		c.reachEachOther(t, 2, "zero", "one", "two")
		must(t, containing(w1.inNetwork(t, "", "ip", "-6", "route"), c.node(t, "c1").Spec.PodCIDRs[1]+" via "+c1.IPv6Address().String()+" dev eth0", "dev atoll-vxlan"))
		must(t, containing(fmt.Sprint(c.node(t, "w1").Status.Addresses), w1.Address().String(), w1.IPv6Address().String()))
		c.awaitLogs(t, "one")
	})
	services := c.exposeInAllFamilies(t, "two", 30080)
	t.Run("Services", func(t *testing.T) {
		equal(t, "the number of the Service's addresses", len(services), 2)
		c.awaitLookup(t, "one", "two", services...)
		for _, addr := range services {
			for _, pod := range []string{"one", "two"} {
				c.awaitFetch(t, pod, probeURL(addr, probePort, "/hostname"), "200 two")
			}
			w1.awaitPage(t, probeURL(addr, probePort, "/hostname"), "two")
			w2.awaitPage(t, probeURL(addr, probePort, "/hostname"), "two")
		}
	})
	outside := func(t *testing.T) {
		for _, addr := range []netip.Addr{w1.Address(), w1.IPv6Address()} {
			outsider.awaitPage(t, probeURL(addr.String(), 30080, "/hostname"), "two")
			outsider.awaitPage(t, probeURL(addr.String(), 8001, "/hostname"), "one")
		}
		c.awaitFetch(t, "one", outsider.serveClientAddressOn(t, outsider.IPv6Address()), "200 ["+w1.IPv6Address().String()+"]:")
	}
	t.Run("Outside", outside)
	t.Run("TheHostKeepsItsRouter", func(t *testing.T) {
		equal(t, "accept_ra and forwarding", w1.inNetwork(t, "", "cat", "/proc/sys/net/ipv6/conf/eth0/accept_ra", "/proc/sys/net/ipv6/conf/eth0/forwarding"), "2\n1\n")
	})
	t.Run("ASecondAddressThatComesLate", func(t *testing.T) {
		before := children(w2)
		w2.inNetwork(t, "", "ip", "address", "add", w2.IPv6Address().String()+"/64", "dev", "eth0", "nodad")
		eventually(t, func() error {
			return containing(fmt.Sprint(c.node(t, "w2").Status.Addresses), w2.IPv6Address().String())
		})
		// kube-proxy exits when its Node's addresses change.
		eventually(t, func() error {
			now, runs := children(w2)["w2/node-services"]
			return unless(runs && now != before["w2/node-services"], "kube-proxy has not taken the address up")
		})
		wantRestarted(t, before, children(w2), "w2/kubelet", "w2/node-services")
	})
	t.Run("RulesReturnAfterAFlush", func(t *testing.T) {
		w1.nft(t, "flush ruleset")
		outside(t)
		awaitHealthy(t, c1, w1, w2)
	})
	t.Run("ResetLeavesNothing", func(t *testing.T) {
		w1.stop(t)
		w1.atoll(t, "reset")
		if left := w1.inNetwork(t, "", "ip", "-6", "route", "show", "table", "all") + w1.nft(t, "list ruleset"); strings.Contains(left, "fd0") || strings.Contains(left, "table ip") {
			t.Errorf("left over:\n%s", left)
		}
	})
	t.Run("ItCannotBeSwitchedOff", func(t *testing.T) {
		c1.stop(t)
		c1.write(t, configFile, "spec: {}")
		c1.refuses(t, c1.DaemonArgs(), "spec.network.dualStack is off here, but the cluster has IPv6podCIDR fd00::/108")
	})
}

// TestIPv6Only has two controllers with a virtual IP and no IPv4, and on another segment a worker that has both and is told no family.
func TestIPv6Only(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	only := func(name string) host { return s.host(t, lab.HostSpec{Name: name, Families: network.IPv6Only}) }
	c1, c2, outsider, w1 := only("c1"), only("c2"), only("outsider"), s.host(t, lab.HostSpec{Name: "w1", Segment: 1, Families: network.DualStack})
	const virtual, gate = "2001:db8::100", "--feature-gates=IPv6SingleStack=true"
	for _, controller := range []host{c1, c2} {
		controller.write(t, configFile, `spec: {network: {podCIDR: 'fd00::/56', serviceCIDR: 'fd01::/108',
  controlPlaneLoadBalancing: {enabled: true, keepalived: {vrrpInstances: [{virtualIPs: ['`+virtual+`/64'], authPass: secret}]}}}}`)
	}
	c1.load(t, "probe.tar")
	c := found(t, c1, withPods("controller", "--enable-worker", "--no-taints", gate)...)
	c2.write(t, tokenFile, c.token(t, "--role", "controller"))
	c2.start(t, "controller", "--token-file", tokenFile, gate)
	c.join(t, w1)
	// As if it had chosen without knowing the cluster, which a token with a host name makes it do.
	w1.write(t, dataDir+"/address", w1.Address().String()+" eth0\n")
	w1.restart(t)
	awaitHealthy(t, w1)
	must(t, containing(w1.log(t), "starting over, because this node's address "+w1.Address().String()+" is IPv4"))
	awaitHealthy(t, c2)
	c.run(t, probePod("zero", c1), probePod("one", w1))

	t.Run("Pods", func(t *testing.T) {
		c.reachEachOther(t, 1, "zero", "one")
		must(t, containing(w1.atoll(t, "status"), w1.IPv6Address().String()))
		c.awaitLogs(t, "one")
	})
	t.Run("Services", func(t *testing.T) {
		c.exposeInAllFamilies(t, "zero", 30080)
		c.awaitFetch(t, "one", "http://zero:8080/hostname", "200 zero")
		c.awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")
		outsider.awaitPage(t, probeURL(w1.IPv6Address().String(), 30080, "/hostname"), "zero")
	})
	t.Run("Backup", func(t *testing.T) { c1.atoll(t, "backup", "--save-path", "/tmp") })
	t.Run("VirtualIP", func(t *testing.T) {
		holds := func(h host) bool { return strings.Contains(h.inNetwork(t, "", "ip", "-6", "address"), virtual) }
		config := outsider.restConfig(t, c1.atoll(t, "kubeconfig", "admin"))
		config.Host = "https://[" + virtual + "]:6443"
		answers := func() error {
			_, err := clientFor(t, config).Discovery().RESTClient().Get().AbsPath("/version").DoRaw(t.Context())
			return err
		}
		eventually(t, answers)
		if !holds(c1) || holds(c2) {
			t.Fatalf("c1 holds it: %t; c2 holds it: %t", holds(c1), holds(c2))
		}
		// Cut off from VRRP alone, both hold it. When they hear each other again, one gives way.
		c2.nft(t, "table ip6 deaf { chain input { type filter hook input priority 0; meta l4proto 112 drop; }; }")
		eventually(t, func() error { return unless(holds(c2), "c2 has not stepped in") })
		c2.nft(t, "delete table ip6 deaf")
		eventually(t, func() error { return unless(!holds(c1), "c1 has not given way") })
		eventually(t, func() error {
			hardware := strings.Fields(c2.inNetwork(t, "", "ip", "-brief", "link", "show", "eth0"))[2]
			return containing(outsider.inNetwork(t, "", "ip", "-6", "neighbour", "show", virtual), hardware)
		})
		eventually(t, answers)
	})
}

// TestApplyOverIPv6 has the hosts go by IPv6 while the operator reaches them over IPv4, and restores the cluster from its backup.
func TestApplyOverIPv6(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	machine := func(name, address string) host {
		spec := machineSpec(name, address)
		spec.Families = network.DualStack
		return s.machine(t, spec)
	}
	d, c1, w1 := s.desk(t), machine("c1", "192.0.2.10"), machine("w1", "192.0.2.20")
	declare := func(network string) {
		d.declare(t, []string{entry(c1, "controller"), entry(w1, "worker", flags())}, "  k0s: {config: {spec: {network: {"+network+"}}}}")
	}
	const dual = "dualStack: {enabled: true, IPv6podCIDR: 'fd00::/108', IPv6serviceCIDR: 'fd01::/108'}"
	declare(dual + ", primaryAddressFamily: IPv6")
	d.apply(t)
	isUp := func() {
		awaitHealthy(t, c1, w1)
		must(t, containing(c1.atoll(t, "kubectl", "get", "nodes", "-o", "wide"), " Ready ", w1.IPv6Address().String()))
	}
	isUp()
	d.changesNothing(t, c1, w1)
	d.print(t, "backup", "-o", "/root/site.tar.gz")

	declare(dual)
	d.fails(t, []string{"apply"}, "network.dualStack", "primaryAddressFamily IPv6, which cannot become")
	declare(dual + ", primaryAddressFamily: IPv6")
	d.print(t, "reset", "--force")
	d.says(t, []string{"apply", "--restore-from", "/root/site.tar.gz"})
	isUp()
}
