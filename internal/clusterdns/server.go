package clusterdns

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/resolv"
)

const (
	// CheckCommand has the node services try the Corefile that follows it, and end.
	CheckCommand = "check-corefile"
	// FallbackSuffix names the file beside a Corefile that runs if CoreDNS refuses that one.
	FallbackSuffix = ".default"
	// RefusalSuffix names the file beside a Corefile that holds CoreDNS's reason, while it refuses that one.
	RefusalSuffix = ".refused"
	// Refusal begins the error of a check that has judged the file, and not merely failed to run.
	Refusal = "CoreDNS says: "
)

// Server is a node's DNS server.
type Server struct {
	Listen netip.AddrPort
	Domain string
	// Pods are answered beside the node itself. If it is not set, the host's rules must keep outsiders away.
	Pods netip.Prefix
	// ServiceIP is how pods address this server.
	ServiceIP  netip.Addr
	Kubeconfig string
	// Host is the host's own resolver settings. The server runs on the host, so a loopback stub will do.
	Host resolv.Config
}

// Write stores CoreDNS's configuration at path, and the files that it names beside it.
func (s Server) Write(c *Config, path string) (changed bool, err error) {
	dir := filepath.Join(filepath.Dir(path), "coredns")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return false, err
	}
	for key := range c.used {
		if _, err := durable.Update(filepath.Join(dir, key), []byte(c.files[key]), 0o600); err != nil {
			return false, err
		}
	}
	return durable.Update(path, []byte(s.corefile(c, dir)), 0o644)
}

func (s Server) corefile(c *Config, dir string) string {
	var servers []statement
	for _, server := range c.servers {
		var block []statement
		for _, plugin := range server.block {
			block = append(block, s.onHost(plugin, dir))
		}
		servers = append(servers, s.guarded(server.words, block...))
	}
	if zones := s.unanswerable(c); len(zones) > 0 {
		servers = append(servers, s.guarded(zones, nameError))
	}
	var b strings.Builder
	write(&b, servers, "")
	// CoreDNS is loaded anew when this file changes.
	for _, key := range slices.Sorted(maps.Keys(c.used)) {
		fmt.Fprintf(&b, "# %s %x\n", key, sha256.Sum256([]byte(c.files[key])))
	}
	return b.String()
}

// nameError is a plugin of our own: it answers that there is no such name.
var nameError = plain("nxdomain")

// onHost returns a plugin as it must be to do on the host what it would do in a pod.
func (s Server) onHost(plugin statement, dir string) statement {
	plugin.words, plugin.block = slices.Clone(plugin.words), slices.Clone(plugin.block)
	for i := range plugin.block {
		plugin.block[i].words = slices.Clone(plugin.block[i].words)
	}
	for _, key := range fileWords(plugin) {
		*key = filepath.Join(dir, *key)
	}
	switch name := plugin.name(); {
	case name == "kubernetes":
		return plugin.with(append(plugin.block, plain("kubeconfig", s.Kubeconfig))...)
	case name == "hosts" && len(plugin.args()) == 0:
		// The default is /etc/hosts, which differs from node to node.
		plugin.words = append(plugin.words, os.DevNull)
	case name == "forward" && slices.Contains(plugin.words, resolvConf):
		const maxServers = 15 // the forward plugin's limit
		i := slices.Index(plugin.words, resolvConf)
		plugin.words = slices.Concat(plugin.words[:i], s.hostServers(), slices.DeleteFunc(plugin.words[i:], func(word string) bool { return word == resolvConf }))
		if plugin.words = plugin.words[:min(len(plugin.words), 2+maxServers)]; len(plugin.words) <= 2 {
			return nameError
		}
	}
	return plugin
}

func (s Server) hostServers() (servers []string) {
	for _, addr := range s.Host.Servers {
		// A host that uses the cluster's DNS would send our questions back to us.
		if addr != s.ServiceIP {
			servers = append(servers, netip.AddrPortFrom(addr, 53).String())
		}
	}
	return servers
}

// unanswerable returns the zones in which a pod's resolver looks for a full cluster name with
// one of the host's search domains appended. Answering those here keeps cluster
// names quick when the host's name server is silent, and keeps them from leaking to it.
func (s Server) unanswerable(c *Config) []string {
	var zones []string
	for _, search := range s.Host.Search {
		zone := s.Domain + "." + strings.ToLower(strings.TrimSuffix(search, "."))
		if len(validation.IsDNS1123Subdomain(zone)) == 0 && !slices.Contains(zones, zone) && !c.serves(zone) {
			zones = append(zones, zone)
		}
	}
	return zones
}

// guarded returns a server that listens on the node's address, and answers no one outside the cluster.
func (s Server) guarded(zones []string, plugins ...statement) statement {
	var server statement
	for _, zone := range zones {
		server.words = append(server.words, fmt.Sprintf("%s:%d", zone, s.Listen.Port()))
	}
	guard := []statement{plain("bind", s.Listen.Addr().String())}
	if s.Pods.IsValid() {
		guard = append(guard, plain("acl").with(plain("allow", "net", s.Pods.String(), s.Listen.Addr().String()), plain("drop")))
	}
	return server.with(append(guard, plugins...)...)
}
