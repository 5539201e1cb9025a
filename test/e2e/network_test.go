package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func (a airgap) routesDirectly(t *testing.T) {
	// The peer sees the pod's own address: nothing is translated between pods.
	a.awaitFetch(t, "one", a.podURL(t, "two", "/client"), "200 "+a.pod(t, "one").Status.PodIP)
	a.awaitFetch(t, "two", a.podURL(t, "one", "/client"), "200 "+a.pod(t, "two").Status.PodIP)
	routes := a.w1.inNetwork(t, "", "ip", "route")
	must(t, containing(routes, fmt.Sprintf("%s via %s dev eth0", a.node(t, "w2").Spec.PodCIDR, a.w2.Address())))
	if links := a.w1.inNetwork(t, "", "ip", "link"); strings.Contains(links, "vxlan") || strings.Contains(routes, "default") {
		t.Fatalf("want neither an overlay nor a default route:\n%s%s", links, routes)
	}
	must(t, containing(a.w1.nft(t, "list tables"), "table ip kube-proxy"))
}

func hostPort(port int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: probePort, HostPort: port}}
	}
}

func (a airgap) hostPortAndHairpin(t *testing.T) {
	a.run(t, probePod("exposed", a.w1, hostPort(8001)))
	a.outsider.awaitPage(t, a.w1.url(8001, "/hostname"), "exposed")
	a.awaitFetch(t, "exposed", a.w1.url(8001, "/hostname"), "200 exposed")

	a.expose(t, "exposed", probePort)
	a.awaitFetch(t, "exposed", "http://exposed:8080/hostname", "200 exposed")
	// Between two pods on one bridge, the answer must be translated back too.
	a.awaitFetch(t, "one", "http://exposed:8080/hostname", "200 exposed")
}

// serveClientAddress runs a server in the host that tells callers their address, and returns its URL.
func (h host) serveClientAddress(t *testing.T) string {
	t.Helper()
	return h.serveClientAddressOn(t, h.Address())
}

func (h host) serveClientAddressOn(t *testing.T, addr netip.Addr) string {
	t.Helper()
	listener := h.listen(t, netip.AddrPortFrom(addr, 0).String())
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	}()
	return "http://" + listener.Addr().String()
}

func (h host) listen(t testing.TB, address string) (listener net.Listener) {
	t.Helper()
	must(t, h.InNetwork(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (a airgap) masquerades(t *testing.T) {
	a.awaitFetch(t, "one", a.outsider.serveClientAddress(t), "200 "+a.w1.Address().String()+":")
}

func hostNetwork(pod *corev1.Pod) {
	pod.Spec.HostNetwork, pod.Spec.DNSPolicy = true, corev1.DNSClusterFirstWithHostNet
}

func (a airgap) hostNetworkReachesTheAPI(t *testing.T) {
	// A second address comes first in the kernel's list, which is the one that masquerading picks.
	a.w2.inNetwork(t, "", "ip", "address", "add", "203.0.113.99/32", "dev", "lo")
	a.run(t, probePod("on-host", a.w2, hostNetwork))
	a.awaitFetch(t, "on-host", "https://kubernetes.default/version", "401 ")
	a.awaitFetch(t, "one", "https://kubernetes.default.svc/version", "401 ")
	a.w2.inNetwork(t, "", "ip", "address", "del", "203.0.113.99/32", "dev", "lo")
}

func (a airgap) rulesReturnAfterAFlush(t *testing.T) {
	a.run(t, probePod("flushed", a.w1, hostPort(8002)))
	outside := map[string]string{"url": a.outsider.serveClientAddress(t)}
	pods := workload(t, a.w1)

	a.w1.nft(t, "flush ruleset")
	within(t, 30*time.Second, func() error {
		return containing(a.w1.nft(t, "list ruleset"), "table ip atoll", "dport 8002", "30080")
	})
	eventually(t, func() error {
		return errors.Join(
			a.outsider.hasPage(a.w1.url(30080, "/"), "atoll"),
			a.outsider.hasPage(a.w1.url(8002, "/hostname"), "flushed"),
			a.answers(t, "one", "get", outside, "200 "+a.w1.Address().String()),
			a.answers(t, "one", "get", map[string]string{"url": "http://web/"}, "200 "))
	})
	equal(t, "the number of rules for the host port", strings.Count(a.w1.nft(t, "list ruleset"), "dport 8002"), 1)
	sameWorkload(t, pods, a.w1)
	awaitHealthy(t, a.w1)
}

func (a airgap) namesAForeignFirewall(t *testing.T) {
	across := map[string]string{"url": a.podURL(t, "two", "/hostname")}
	a.w1.nft(t, "table inet site { chain guard { type filter hook forward priority 0; policy drop; }; }")
	defer a.w1.nft(t, "delete table inet site")
	must(t, a.answers(t, "one", "get", across, "error: "))

	report := a.w1.awaitStatus(t, "firewall", "site", "guard", "172.20.0.0/16")
	fix := regexp.MustCompile("`(nft [^`]+)`").FindStringSubmatch(report)
	if fix == nil {
		t.Fatalf("status gives no command:\n%s", report)
	}
	must(t, containing(a.w1.atoll(t, "sysinfo"), "site", "guard", fix[1]))

	a.w1.inNetwork(t, "", "sh", "-c", fix[1])
	a.awaitAnswer(t, "one", "get", across, "200 two")
	awaitHealthy(t, a.w1)
}
