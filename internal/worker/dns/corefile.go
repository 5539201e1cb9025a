// Package dns configures the CoreDNS that each node runs for its own pods.
package dns

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/internal/host/resolv"
)

// Server is a node's DNS server.
type Server struct {
	Listen netip.AddrPort
	Domain string
	Pods   netip.Prefix
	// ServiceIP is how pods address this server.
	ServiceIP  netip.Addr
	Kubeconfig string
	// Host is the host's own resolver settings. The server runs on the host, so a loopback stub will do.
	Host resolv.Config
}

// Corefile renders CoreDNS's configuration.
func (s Server) Corefile() string {
	var b strings.Builder
	s.block(&b, []string{"."}, append([]string{
		"errors {\n\t\tconsolidate 1m \".*\" warning\n\t}",
		fmt.Sprintf("kubernetes %s in-addr.arpa ip6.arpa {\n\t\tkubeconfig %s\n\t\tpods insecure\n\t\tttl 30\n\t\tfallthrough in-addr.arpa ip6.arpa\n\t}",
			s.Domain, quote(s.Kubeconfig)),
		// A Service that was just made or changed must resolve at once.
		fmt.Sprintf("cache 30 {\n\t\tdisable success %s\n\t\tdisable denial %[1]s\n\t}", s.Domain),
		"loadbalance",
	}, s.forwarding()...))
	if zones := s.unanswerable(); len(zones) > 0 {
		s.block(&b, zones, []string{nameError})
	}
	return b.String()
}

// nameError is a directive of our own: it answers that there is no such name.
const nameError = "nxdomain"

func (s Server) forwarding() []string {
	var servers []string
	for _, addr := range s.Host.Servers {
		// A host that uses the cluster's DNS would send our questions back to us.
		if addr != s.ServiceIP {
			servers = append(servers, netip.AddrPortFrom(addr, 53).String())
		}
	}
	if len(servers) == 0 {
		return []string{nameError}
	}
	const maxServers = 15 // the forward plugin's limit
	return []string{fmt.Sprintf("forward . %s {\n\t\tpolicy sequential\n\t\tmax_concurrent 1000\n\t}", strings.Join(servers[:min(len(servers), maxServers)], " "))}
}

// unanswerable returns the zones in which a pod's resolver looks for a full cluster name with
// one of the host's search domains appended. Answering those here keeps cluster
// names quick when the host's name server is silent, and keeps them from leaking to it.
func (s Server) unanswerable() []string {
	var zones []string
	for _, search := range s.Host.Search {
		search = strings.ToLower(strings.TrimSuffix(search, "."))
		zone := s.Domain + "." + search
		if len(validation.IsDNS1123Subdomain(zone)) == 0 && !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	return zones
}

func (s Server) block(b *strings.Builder, zones, directives []string) {
	for _, zone := range zones {
		fmt.Fprintf(b, "%s:%d ", zone, s.Listen.Port())
	}
	fmt.Fprintf(b, "{\n\tbind %s\n", s.Listen.Addr())
	fmt.Fprintf(b, "\tacl {\n\t\tallow net %s %s\n\t\tdrop\n\t}\n", s.Pods, s.Listen.Addr())
	for _, directive := range directives {
		fmt.Fprintf(b, "\t%s\n", directive)
	}
	b.WriteString("}\n")
}

// quote keeps a path one word. A Corefile has no escape but for the quote itself.
func quote(path string) string { return `"` + strings.ReplaceAll(path, `"`, `\"`) + `"` }
