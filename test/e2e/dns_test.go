package e2e

import (
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
)

const clusterDNS = "172.21.0.10"

// ask sends one question from the host.
func (h host) ask(t *testing.T, server, name string) (*dns.Msg, error) {
	conn, err := h.DialContext(t.Context(), "udp", server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answer, _, err := (&dns.Client{Timeout: time.Second}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
	return answer, err
}

// serveDNS runs a name server in the host. It counts questions, and gives address as every answer, or is silent.
func (h host) serveDNS(t *testing.T, listen, address string) *atomic.Int32 {
	t.Helper()
	var questions atomic.Int32
	server := &dns.Server{Handler: dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		q := question.Question[0]
		if strings.Contains(q.Name, "cluster.local") {
			questions.Add(1)
		}
		if address == "" {
			return
		}
		answer := new(dns.Msg).SetReply(question)
		if answer.RecursionAvailable = true; q.Qtype == dns.TypeA {
			answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address)}}
		}
		_ = w.WriteMsg(answer)
	})}
	must(t, h.InNetwork(func() (err error) {
		server.PacketConn, err = net.ListenPacket("udp", listen)
		return err
	}))
	t.Cleanup(func() { _ = server.PacketConn.Close() })
	go func() { _ = server.ActivateAndServe() }()
	return &questions
}

func (a airgap) dnsAnswersOnlyTheCluster(t *testing.T) {
	const name = "kubernetes.default.svc.cluster.local."
	server := a.w1.Address().String() + ":10053"
	answer, err := a.w1.ask(t, server, name)
	must(t, err)
	must(t, containing(answer.String(), "172.21.0.1"))

	// Nor does it help to go through the Service.
	a.outsider.inNetwork(t, "", "ip", "route", "add", clusterDNS, "via", a.w1.Address().String())
	for _, server := range []string{server, clusterDNS + ":53"} {
		if answer, err := a.outsider.ask(t, server, name); err == nil {
			t.Errorf("an outsider got an answer from %s:\n%s", server, answer)
		}
	}
	must(t, containing(a.kubectl(t, "-n", "kube-system", "get", "service", "kube-dns", "-o", "jsonpath={.spec.clusterIP} {.spec.internalTrafficPolicy}"), clusterDNS+" Local"))
}

func (a airgap) dnsSurvivesAnyResolvConf(t *testing.T) {
	setResolvConf := func(t *testing.T, content, inCorefile string) {
		a.w1.write(t, "/etc/resolv.conf", content)
		eventually(t, func() error { return containing(a.w1.read(t, "/run/k0s/node-services/Corefile"), inCorefile) })
	}
	noSuchName := func() error {
		answer, err := a.w1.ask(t, clusterDNS+":53", "files.site.test.")
		if err == nil && answer.Rcode != dns.RcodeNameError {
			return errors.New(answer.String())
		}
		return err
	}

	t.Run("Missing", func(t *testing.T) { eventually(t, noSuchName) })
	t.Run("LoopbackStub", func(t *testing.T) {
		a.w1.serveDNS(t, "127.0.0.53:53", "192.0.2.200")
		setResolvConf(t, "nameserver 127.0.0.53\n", "127.0.0.53")
		a.awaitLookup(t, "one", "files.site.test.", "192.0.2.200")
		a.run(t, probePod("host-dns", a.w1, func(pod *corev1.Pod) { pod.Spec.DNSPolicy = corev1.DNSDefault }))
		a.awaitLookup(t, "host-dns", "files.site.test.", "192.0.2.200")
	})
	t.Run("SilentServer", func(t *testing.T) {
		leaked := a.outsider.serveDNS(t, a.outsider.Address().String()+":53", "")
		setResolvConf(t, "nameserver "+a.outsider.Address().String()+"\nsearch site.test\n", a.outsider.Address().String())
		a.w1.restart(t)
		awaitHealthy(t, a.w1)
		a.run(t, probePod("searching", a.w1))
		// The resolver tries the host's search domain before the name as it is.
		a.awaitLookup(t, "searching", "web.default.svc.cluster.local", "172.21.")
		equal(t, "the number of cluster names sent to the site's server", leaked.Load(), 0)
	})
	t.Run("PointsAtTheCluster", func(t *testing.T) {
		setResolvConf(t, "nameserver "+clusterDNS+"\n", "loadbalance\n\tnxdomain")
		eventually(t, noSuchName)
	})
	t.Run("Empty", func(t *testing.T) {
		a.w1.write(t, "/etc/resolv.conf", "")
		a.w1.restart(t)
		awaitHealthy(t, a.w1)
		eventually(t, noSuchName)
		a.awaitLookup(t, "one", "web", "172.21.")
	})
}
