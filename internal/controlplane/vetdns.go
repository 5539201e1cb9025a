package controlplane

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"

	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/resolv"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

// CoreDNS names lines of the file that nodes run, which are not those of the ConfigMap.
var placeInCorefile = regexp.MustCompile(`\S*Corefile:\d+ - (Error during parsing: )?`)

// vetDNS has CoreDNS set its plugins up with a configuration, and serve nothing.
func (p *Plane) vetDNS(ctx context.Context, config *clusterdns.Config) error {
	dir, err := os.MkdirTemp(p.Paths.Run, "coredns-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	loopback, corefile := netip.MustParseAddr("127.0.0.1"), filepath.Join(dir, clusterdns.CorefileKey)
	server := clusterdns.Server{
		Listen: netip.AddrPortFrom(loopback, profile.DNSPort), Kubeconfig: p.Paths.AdminKubeconfig(), Host: resolv.Config{Servers: []netip.Addr{loopback}},
	}
	if _, err := server.Write(config, corefile); err != nil {
		return err
	}
	if err := supervise.RunOnce(ctx, component.NodeServices, []string{clusterdns.CheckCommand, corefile}); err != nil {
		return errors.New(placeInCorefile.ReplaceAllString(err.Error(), ""))
	}
	return nil
}
