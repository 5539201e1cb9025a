package e2e

import (
	"fmt"
	"io"
	"net"
	"testing"

	"atoll.dev/atoll/internal/lab"
)

// balance passes a port of this host on to the same port of the others in turn, as a site's balancer would.
func (h host) balance(t *testing.T, port int, backends ...host) {
	t.Helper()
	listener := h.listen(t, fmt.Sprintf(":%d", port))
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			var server net.Conn
			for i := 0; i < len(backends) && server == nil; i++ {
				server, _ = h.DialContext(t.Context(), "tcp", fmt.Sprintf("%s:%d", backends[(turn+i)%len(backends)].Address(), port))
			}
			if server == nil {
				_ = client.Close()
				continue
			}
			go pass(server, client)
			go pass(client, server)
		}
	}()
}

func TestExternalAddress(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	balancer, c1, c2, w := s.host(t, lab.HostSpec{Name: "lb"}), s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"}), s.host(t, lab.HostSpec{Name: "w1"})
	for _, port := range []int{6443, 9443} {
		balancer.balance(t, port, c1, c2)
	}
	// The agent meets the first controller twice before it meets the second.
	balancer.balance(t, 8132, c1, c1, c2)
	for _, c := range []host{c1, c2} {
		c.write(t, configFile, fmt.Sprintf("spec: {api: {externalAddress: %s}}", balancer.Address()))
	}
	w.nft(t, fmt.Sprintf("table ip site { chain output { type filter hook output priority 0; ip daddr { %s, %s } drop; }; }", c1.Address(), c2.Address()))

	first := found(t, c1, "controller")
	c2.write(t, tokenFile, first.token(t, "--role=controller"))
	c2.write(t, "/tmp/other.yaml", "spec: {network: {serviceCIDR: 10.80.0.0/16}}")
	c2.refuses(t, []string{"controller", "--token-file", tokenFile, "-c", "/tmp/other.yaml"}, "serviceCIDR is 10.80.0.0/16 here", "same settings")
	second := found(t, c2, "controller", "--token-file", tokenFile)
	first.join(t, w)
	awaitHealthy(t, c1, c2)

	first.run(t, probePod("one", w))
	first.awaitLogs(t, "one")
	second.awaitLogs(t, "one")
	first.awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")
	equal(t, "where the kubernetes Service leads", first.kubectl(t, "get", "endpointslice", "kubernetes", "-o", "jsonpath={.endpoints[*].addresses[*]}"),
		balancer.Address().String())
}
