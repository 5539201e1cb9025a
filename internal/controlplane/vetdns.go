package controlplane

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/resolv"
	"atoll.dev/atoll/internal/supervise"
)

// CoreDNS names lines of the file that nodes run, which are not those of the ConfigMap.
var placeInCorefile = regexp.MustCompile(`\S*Corefile:\d+ - (Error during parsing: )?`)

// vetDNS has CoreDNS start with a configuration, on a free port of loopback. Its refusal is supervise.Permanent.
func (p *Plane) vetDNS(ctx context.Context, config *clusterdns.Config) error {
	dir, err := os.MkdirTemp(p.Paths.Run, "coredns-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	loopback, corefile := netip.MustParseAddr("127.0.0.1"), filepath.Join(dir, clusterdns.CorefileKey)
	server := clusterdns.Server{
		Listen: netip.AddrPortFrom(loopback, 0), Kubeconfig: p.Paths.AdminKubeconfig(), Host: resolv.Config{Servers: []netip.Addr{loopback}},
	}
	if _, err := server.Write(config, corefile); err != nil {
		return err
	}
	if err = supervise.RunOnce(ctx, component.NodeServices, []string{clusterdns.CheckCommand, corefile}); err == nil {
		return nil
	}
	if _, reason, judged := strings.Cut(err.Error(), clusterdns.Refusal); judged {
		return supervise.Permanent(errors.New(placeInCorefile.ReplaceAllString(reason, "")))
	}
	return err
}
