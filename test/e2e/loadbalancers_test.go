package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"atoll.dev/atoll/internal/lab"
)

// The pool also has a worker's address, the virtual IP and the broadcast address, which no Service may get.
const (
	poolFirst, poolSecond, poolThird = "192.0.2.252", "192.0.2.253", "192.0.2.254"
	poolConfig                       = `spec: {network: {loadBalancer: {enabled: true, addresses: [192.0.2.11, 192.0.2.251, 192.0.2.252/30]},
  controlPlaneLoadBalancing: {enabled: true, keepalived: {vrrpInstances: [{virtualIPs: [192.0.2.251/24], authPass: secret}]}}}}`
)

// poolSite has a probe on each of two workers, and the Service "web" in front of both at poolFirst.
type poolSite struct {
	cluster
	workers  []host
	outsider host
	// cards names the workers by their MAC addresses.
	cards map[string]host
}

func newPoolSite(t *testing.T) *poolSite {
	s := newSite(t)
	c1 := s.host(t, lab.HostSpec{Name: "c1"})
	p := &poolSite{workers: []host{s.host(t, lab.HostSpec{Name: "w1"}), s.host(t, lab.HostSpec{Name: "w2"})}, cards: map[string]host{}}
	p.outsider = s.host(t, lab.HostSpec{Name: "outsider"})
	equal(t, "the address of w1", p.workers[0].Address().String(), "192.0.2.11")
	c1.write(t, configFile, poolConfig)
	p.cluster = found(t, c1, "controller", "--disable-components=metrics-server")
	p.join(t, p.workers...)
	var pods []*corev1.Pod
	for _, w := range p.workers {
		p.cards[strings.Fields(w.inNetwork(t, "", "ip", "-brief", "link", "show", "eth0"))[2]] = w
		pods = append(pods, probePod("on-"+w.Name(), w, func(pod *corev1.Pod) { pod.Labels["app"] = "web" }))
	}
	p.run(t, pods...)
	p.balance(t, "web")
	p.awaitAddress(t, "web", poolFirst)
	p.outsider.awaitPage(t, "http://"+poolFirst+"/hostname", "on-w")
	return p
}

func TestLoadBalancers(t *testing.T) {
	t.Parallel()
	p, step := newPoolSite(t), steps(t)
	t.Run("OnlyTheServiceIsThere", p.onlyTheService)
	step("Allocation", p.allocation)
	step("LocalTraffic", p.localTraffic)
	step("AnAddressInUse", p.addressInUse)
	step("SwitchedOff", p.switchedOff)
}

func TestLoadBalancersFailOverWithoutTheAPI(t *testing.T) {
	t.Parallel()
	p := newPoolSite(t)
	page := "http://" + poolFirst + "/hostname"
	p.controller.stop(t)

	first := p.awaitAnnouncer(t, poolFirst, p.workers...)
	second := without(p.workers, first)[0]
	first.stop(t)
	p.awaitAnnouncer(t, poolFirst, second)
	first.start(t, first.DaemonArgs()...)
	eventually(t, func() error { return errorOf(first.process("node-services")) })
	p.awaitAnnouncer(t, poolFirst, second)
	p.outsider.awaitPage(t, page, "on-w")

	// The node that takes over has heard nothing from the API since its start.
	cut(t, second)
	since := time.Now()
	eventually(t, func() error {
		entry := strings.Fields(p.outsider.inNetwork(t, "", "ip", "neighbour", "show", poolFirst))
		return unless(slices.ContainsFunc(entry, func(mac string) bool { return p.cards[mac] == first }), "the client has %s", entry)
	})
	t.Logf("the client learnt of the new node %s after the power cut", time.Since(since).Round(100*time.Millisecond))
	p.outsider.awaitPage(t, page, "on-"+first.Name())

	must(t, first.KillDaemon(t.Context()))
	p.awaitAnnouncer(t, poolFirst)
	since = time.Now()
	first.start(t, first.DaemonArgs()...)
	p.awaitAnnouncer(t, poolFirst, first)
	t.Logf("a lone node answered %s after its start", time.Since(since).Round(100*time.Millisecond))

	p.controller.start(t, p.controller.DaemonArgs()...)
	eventually(t, func() error { return errorOf(p.Discovery().ServerVersion()) })
	p.balance(t, "an-older-name")
	p.awaitAddress(t, "an-older-name", poolSecond)
	p.awaitAddress(t, "web", poolFirst)

	first.stop(t)
	first.atoll(t, "reset")
	p.awaitAnnouncer(t, poolFirst)
}

func (p *poolSite) balance(t *testing.T, name string, changes ...func(*corev1.ServiceSpec)) {
	t.Helper()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": "web"},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(probePort)}},
	}}
	for _, change := range changes {
		change(&service.Spec)
	}
	eventually(t, func() error {
		return errorOf(p.CoreV1().Services(namespace).Create(t.Context(), service, metav1.CreateOptions{}))
	})
}

func (p *poolSite) awaitAddress(t *testing.T, name, want string) {
	t.Helper()
	eventually(t, func() error {
		got, err := p.controller.try(t, "kubectl", "get", "service", name, "-o", "jsonpath={.status.loadBalancer.ingress[*].ip}")
		return unless(err == nil && got == want, "the Service %s has %q, want %q", name, got, want)
	})
}

// answering asks the segment who has an address, and returns the MAC addresses of all that answer.
func (p *poolSite) answering(t *testing.T, addr string) []string {
	t.Helper()
	var conn *socket.Conn
	var card *net.Interface
	must(t, p.outsider.InNetwork(func() (err error) {
		if card, err = net.InterfaceByName("eth0"); err == nil {
			conn, err = socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "arp", nil)
		}
		return err
	}))
	defer conn.Close()
	everyone := unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16([]byte{8, 6}), Ifindex: card.Index, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255}}
	target := netip.MustParseAddr(addr).AsSlice()
	request := slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, card.HardwareAddr, p.outsider.Address().AsSlice(), make([]byte, 6), target)
	must(t, errors.Join(conn.Bind(&everyone), conn.Sendto(t.Context(), request, 0, &everyone), conn.SetReadDeadline(time.Now().Add(300*time.Millisecond))))
	speakers := map[string]bool{}
	for reply := make([]byte, 64); errorOf(conn.Read(reply)) == nil; {
		if reply[7] == 2 && slices.Equal(reply[14:18], target) {
			speakers[net.HardwareAddr(reply[8:14]).String()] = true
		}
	}
	return slices.Collect(maps.Keys(speakers))
}

// awaitAnnouncer waits until exactly one of the candidates answers for an address, or nobody if there is none.
func (p *poolSite) awaitAnnouncer(t *testing.T, addr string, candidates ...host) (announcer host) {
	t.Helper()
	eventually(t, func() error {
		speakers := p.answering(t, addr)
		if len(speakers) == 1 {
			announcer = p.cards[speakers[0]]
		}
		return unless(len(speakers) == 1 && slices.Contains(candidates, announcer) || len(speakers)+len(candidates) == 0, "%s answer for %s", speakers, addr)
	})
	return announcer
}

func (p *poolSite) onlyTheService(t *testing.T) {
	announcer := p.awaitAnnouncer(t, poolFirst, p.workers...)
	p.awaitFetch(t, "on-w1", "http://"+poolFirst+"/hostname", "200 on-w")
	announcer.awaitPage(t, "http://"+poolFirst+"/hostname", "on-w")
	equal(t, "that the address is on an interface", strings.Contains(announcer.inNetwork(t, "", "ip", "address"), poolFirst), false)
	kubelet := func(addr string) error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		conn, err := p.outsider.DialContext(ctx, "tcp", addr+":10250")
		if err != nil {
			return err
		}
		return conn.Close()
	}
	must(t, kubelet(announcer.Address().String()))
	equal(t, "that the kubelet answers at the Service's address", kubelet(poolFirst) == nil, false)
}

func (p *poolSite) allocation(t *testing.T) {
	wish := func(addr string) func(*corev1.ServiceSpec) {
		return func(s *corev1.ServiceSpec) { s.LoadBalancerIP = addr }
	}
	p.balance(t, "theirs", func(s *corev1.ServiceSpec) { s.LoadBalancerClass = new("example.com/other") })
	p.balance(t, "wish", wish(poolThird))
	p.balance(t, "taken", wish(poolFirst))
	p.balance(t, "virtual", wish("192.0.2.251"))
	p.balance(t, "second")
	p.awaitAddress(t, "wish", poolThird)
	p.awaitAddress(t, "second", poolSecond)
	p.balance(t, "local", func(s *corev1.ServiceSpec) {
		s.Selector, s.ExternalTrafficPolicy = map[string]string{"probe": "on-w1"}, corev1.ServiceExternalTrafficPolicyLocal
	})
	p.awaitWarningAbout(t, "taken", "belongs to the Service default/web")
	p.awaitWarningAbout(t, "virtual", "virtualIPs")
	p.awaitWarningAbout(t, "local", "used up")

	p.kubectl(t, "patch", "service", "second", "-p", `{"spec":{"type":"ClusterIP"}}`)
	p.awaitAddress(t, "local", poolSecond)
	for _, name := range []string{"second", "theirs"} {
		equal(t, "the status of "+name, p.kubectl(t, "get", "service", name, "-o", "jsonpath={.status}"), `{"loadBalancer":{}}`)
	}
}

func (p *poolSite) localTraffic(t *testing.T) {
	for _, w := range p.workers {
		p.kubectl(t, "set", "selector", "service", "local", "probe=on-"+w.Name())
		p.awaitAnnouncer(t, poolSecond, w)
		p.outsider.awaitPage(t, "http://"+poolSecond+"/client", p.outsider.Address().String())
	}
	p.kubectl(t, "set", "selector", "service", "local", "probe=none")
	p.awaitAnnouncer(t, poolSecond)
}

func (p *poolSite) addressInUse(t *testing.T) {
	// The controller runs no node, so it stands in for a stranger's machine.
	p.controller.inNetwork(t, "", "ip", "address", "add", poolSecond+"/24", "dev", "eth0")
	p.kubectl(t, "set", "selector", "service", "local", "probe=on-w1")
	p.workers[0].awaitStatus(t, "answers for "+poolSecond)
	equal(t, "how many answer", len(p.answering(t, poolSecond)), 1)
	p.controller.inNetwork(t, "", "ip", "address", "delete", poolSecond+"/24", "dev", "eth0")
	p.awaitAnnouncer(t, poolSecond, p.workers[0])
}

func (p *poolSite) switchedOff(t *testing.T) {
	p.kubectl(t, "patch", "service", "theirs", "--subresource=status", "-p", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.99"}]}}}`)
	p.controller.write(t, configFile, "spec: {}")
	p.controller.restart(t)
	for _, name := range []string{"web", "wish", "local"} {
		p.awaitAddress(t, name, "")
	}
	p.awaitAnnouncer(t, poolFirst)
	p.awaitAddress(t, "theirs", "192.0.2.99")
	equal(t, "the status of one that waited", p.kubectl(t, "get", "service", "taken", "-o", "jsonpath={.status}"), `{"loadBalancer":{}}`)
}
