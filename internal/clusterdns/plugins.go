package clusterdns

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

var (
	// The node's own identity is all that its server has, and that cannot list pods.
	refusedKubernetesOptions = []string{"endpoint", "kubeconfig", "multicluster", "tls"}
	// A record that begins otherwise could turn out as an $INCLUDE.
	startsWithName = regexp.MustCompile(`^([\w*]|\{\{ ?\.(Name|Zone) ?}})`)
)

func (c *Config) checkPlugin(plugin statement, serviceIP netip.Addr) error {
	var problems []error
	for _, path := range fileWords(plugin) {
		key := strings.TrimPrefix(*path, podDirectory)
		if content, ok := c.files[key]; !ok || key == CorefileKey || strings.Contains(key, "/") {
			problems = append(problems, plugin.errorf("%s is no entry of the ConfigMap, and the nodes' own files cannot be read; add an entry, and name it as %sKEY", *path, podDirectory))
		} else if plugin.name() == "file" {
			// Unlike CoreDNS's, this parser refuses an $INCLUDE.
			zone := dns.NewZoneParser(strings.NewReader(content), ".", key)
			for more := true; more; {
				_, more = zone.Next()
			}
			problems = append(problems, zone.Err())
		}
		*path, c.used[key] = key, true
	}
	for _, option := range plugin.block {
		problems = append(problems, checkOption(plugin.name(), option))
	}
	if plugin.name() == "forward" && len(plugin.words) > 2 {
		for _, server := range plugin.words[2:] {
			if addr, ok := upstreamAddress(server); server != resolvConf && (!ok || addr == serviceIP) {
				problems = append(problems, plugin.errorf("cannot forward to %s; give %s, or the IP address of a server outside the cluster's DNS", server, resolvConf))
			}
		}
	}
	return errors.Join(problems...)
}

// fileWords returns the words of a plugin that name files.
func fileWords(plugin statement) (paths []*string) {
	switch name := plugin.name(); {
	case (name == "hosts" || name == "file") && len(plugin.words) > 1:
		return []*string{&plugin.words[1]}
	case name == "loadbalance" && len(plugin.words) > 2:
		return []*string{&plugin.words[2]}
	}
	for _, option := range plugin.block {
		for i := 1; plugin.name() == "forward" && option.name() == "tls" && i < len(option.words); i++ {
			paths = append(paths, &option.words[i])
		}
	}
	return paths
}

func checkOption(plugin string, option statement) error {
	switch name := option.name(); {
	case name == "import", plugin == "kubernetes" && (slices.Contains(refusedKubernetesOptions, name) || name == "pods" && slices.Contains(option.args(), "verified")):
		return option.errorf("%s cannot be used, as each node answers with its own identity and files; remove it", strings.Join(option.words, " "))
	case name == "reload" && slices.ContainsFunc(option.args(), func(arg string) bool { return strings.HasPrefix(arg, "-") }):
		return option.errorf("reload is negative; remove it, as nodes load each change anyway")
	case plugin == "template" && slices.Contains([]string{"answer", "additional", "authority"}, name) &&
		slices.ContainsFunc(option.args(), func(record string) bool { return !startsWithName.MatchString(record) }):
		return option.errorf("a record must begin with a name or with {{ .Name }}")
	}
	return nil
}

func upstreamAddress(server string) (netip.Addr, bool) {
	server = strings.TrimPrefix(strings.TrimPrefix(server, "dns://"), "tls://")
	if withPort, err := netip.ParseAddrPort(server); err == nil {
		return withPort.Addr(), true
	}
	addr, err := netip.ParseAddr(server)
	return addr, err == nil
}
