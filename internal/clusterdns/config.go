// Package clusterdns turns the coredns ConfigMap, which is written as for a pod, into the
// configuration of the CoreDNS that each node runs on its host.
package clusterdns

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/miekg/dns"
)

const (
	// ConfigMapName is in kube-system.
	ConfigMapName = "coredns"
	// CorefileKey is its main entry. The others are zone files, hosts files and certificates.
	CorefileKey = "Corefile"
	// MaxSize leaves room for the files in a worker profile.
	MaxSize = 512 << 10

	// podDirectory is where a CoreDNS pod has the ConfigMap.
	podDirectory = "/etc/coredns/"
	resolvConf   = "/etc/resolv.conf"
)

// Files is the ConfigMap's data: the content of each file by its name.
type Files map[string]string

// Default returns what the ConfigMap starts with.
func Default(domain string) Files {
	return Files{CorefileKey: fmt.Sprintf(`.:53 {
    errors {
        consolidate 1m ".*" warning
    }
    kubernetes %s in-addr.arpa ip6.arpa {
        pods insecure
        ttl 30
        fallthrough in-addr.arpa ip6.arpa
    }
    # A Service that was just made or changed must resolve at once.
    cache 30 {
        disable success %[1]s
        disable denial %[1]s
    }
    loadbalance
    forward . /etc/resolv.conf {
        policy sequential
        max_concurrent 1000
    }
}
`, domain)}
}

var (
	plugins = []string{"any", "bufsize", "cache", "errors", "file", "forward", "header", "hosts", "kubernetes", "loadbalance", "log", "minimal", "rewrite", "template"}
	// podPlugins stand in most Corefiles, and do for a pod what atoll does for its own server.
	podPlugins = []string{"health", "loop", "prometheus", "ready", "reload"}

	anyPort = regexp.MustCompile(`:\d+$`)
)

// Config is a ConfigMap that nodes can run. The server is root on each host, so it names no file but the ConfigMap's.
type Config struct {
	files Files
	// servers have bare zones for their words, and keys for the names of files.
	servers []statement
	used    map[string]bool
	// Notices name what has no effect.
	Notices []string
}

// Read checks all but the plugins' own options, which is CoreDNS's job. An error has a line for each problem.
func Read(files Files, domain string, serviceIP netip.Addr) (*Config, error) {
	size := 0
	for key, content := range files {
		size += len(content)
		if at := strings.IndexFunc(content, unprintable); at >= 0 {
			return nil, fmt.Errorf("%s:%d: there is a control character; remove it", key, 1+strings.Count(content[:at], "\n"))
		}
	}
	if size > MaxSize {
		return nil, fmt.Errorf("its entries have %d KiB, and may have %d; forward large zones to a server of their own", size>>10, MaxSize>>10)
	}
	servers, err := parse(files[CorefileKey])
	if err != nil {
		return nil, err
	}
	c := &Config{files: files, used: map[string]bool{}}
	var problems []error
	for _, server := range servers {
		problems = append(problems, c.addServer(server, serviceIP))
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	if !c.answersFor(domain) {
		return nil, fmt.Errorf("the server that gets names in %s has no kubernetes plugin for them, so no Service would resolve; add it there, or delete the ConfigMap to get the default", domain)
	}
	for _, key := range slices.Sorted(maps.Keys(files)) {
		if key != CorefileKey && !c.used[key] {
			c.Notices = append(c.Notices, fmt.Sprintf("%s has no effect: the %s does not name it", key, CorefileKey))
		}
	}
	return c, nil
}

// unprintable characters cannot be in a worker profile.
func unprintable(r rune) bool {
	return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n", r) || r == 0xfffe || r == 0xffff
}

func (c *Config) addServer(server statement, serviceIP netip.Addr) error {
	if server.name() == "import" || strings.HasPrefix(server.name(), "(") {
		return server.errorf("imports and snippets cannot be used; write their content in place")
	} else if !server.opens {
		return server.errorf(`%s needs its plugins between "{" and "}"`, server.name())
	}
	var zones []string
	for _, key := range server.words {
		zone := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSuffix(key, ","), "dns://"), ":53")
		if zone == "" {
			zone = "."
		}
		if strings.Contains(zone, "://") || anyPort.MatchString(zone) {
			return server.errorf("%s cannot be served, as pods ask over plain DNS on port 53; write ZONE:53", key)
		} else if c.serves(zone) || slices.ContainsFunc(zones, sameName(zone)) {
			return server.errorf("the zone %s has a server already; merge the two", zone)
		}
		zones = append(zones, zone)
	}
	kept := statement{words: zones, opens: true}
	var problems []error
	for _, plugin := range server.block {
		switch name := plugin.name(); {
		case slices.Contains(podPlugins, name):
			c.Notices = append(c.Notices, plugin.errorf("%s has no effect: DNS runs on each node, where atoll watches and reloads it", name).Error())
		case !slices.Contains(plugins, name):
			problems = append(problems, plugin.errorf("there is no plugin %q here; choose from %s, or run a server of your own with --disable-components coredns", name, strings.Join(plugins, ", ")))
		default:
			problems = append(problems, c.checkPlugin(plugin, serviceIP))
			kept.block = append(kept.block, plugin)
		}
	}
	c.servers = append(c.servers, kept)
	return errors.Join(problems...)
}

func sameName(name string) func(string) bool {
	return func(other string) bool {
		return strings.EqualFold(strings.TrimSuffix(name, "."), strings.TrimSuffix(other, "."))
	}
}

func (c *Config) serves(zone string) bool {
	return slices.ContainsFunc(c.servers, func(s statement) bool { return slices.ContainsFunc(s.words, sameName(zone)) })
}

// answersFor reports whether the server that gets the Services' names has the plugin for them. That is the one with the longest zone.
func (c *Config) answersFor(domain string) bool {
	services, longest := dns.Fqdn("svc."+domain), -1
	var chosen statement
	for _, server := range c.servers {
		for _, zone := range server.words {
			if zone = dns.Fqdn(zone); dns.IsSubDomain(zone, services) && len(zone) > longest {
				chosen, longest = server, len(zone)
			}
		}
	}
	return slices.ContainsFunc(chosen.block, func(plugin statement) bool {
		zones := plugin.args()
		if len(zones) == 0 {
			zones = chosen.words
		}
		return plugin.name() == "kubernetes" && slices.ContainsFunc(zones, sameName(domain))
	})
}
