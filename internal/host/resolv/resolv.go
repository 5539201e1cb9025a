// Package resolv reads the host's name servers, without asking any of them.
package resolv

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

const (
	hostFile = "/etc/resolv.conf"
	// systemd-resolved lists here the servers behind its loopback stub.
	resolvedFile = "/run/systemd/resolve/resolv.conf"
)

// Config is the content of a resolv.conf.
type Config struct {
	Servers []netip.Addr
	Search  []string
	Options []string
}

// Parse skips what it does not understand, as the C library does.
func Parse(text string) Config {
	var c Config
	for line := range strings.Lines(text) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				c.Servers = append(c.Servers, addr)
			}
		case "search", "domain":
			c.Search = slices.DeleteFunc(fields[1:], func(domain string) bool { return domain == "." })
		case "options":
			c.Options = append(c.Options, fields[1:]...)
		}
	}
	return c
}

// String renders the file.
func (c Config) String() string {
	var b strings.Builder
	for _, server := range c.Servers {
		fmt.Fprintln(&b, "nameserver", server)
	}
	if len(c.Search) > 0 {
		fmt.Fprintln(&b, "search", strings.Join(c.Search, " "))
	}
	if len(c.Options) > 0 {
		fmt.Fprintln(&b, "options", strings.Join(c.Options, " "))
	}
	return b.String()
}

// Host returns the host's own settings, which are empty when it has none.
func Host() Config { return read(hostFile) }

// ForPods returns the host's settings with only the servers that a pod can reach:
// its loopback is not the host's.
func ForPods() Config {
	c := Host()
	hasStub := slices.ContainsFunc(c.Servers, hostOnly)
	if c.Servers = slices.DeleteFunc(c.Servers, hostOnly); hasStub && len(c.Servers) == 0 {
		c.Servers = slices.DeleteFunc(read(resolvedFile).Servers, hostOnly)
	}
	return c
}

func hostOnly(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || addr.Zone() != ""
}

func read(path string) Config {
	text, _ := os.ReadFile(path)
	return Parse(string(text))
}
