package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/netpolicy/attach"
	"atoll.dev/atoll/internal/netpolicy/enforce"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/podnet"
)

const (
	// Long enough for another controller to take the lead.
	policyPatience = 30 * time.Second
	policyCourtesy = 2 * time.Second
)

// enforcePolicies leaves NetworkPolicies to the user's network plugin, if there is one.
func (w *Worker) enforcePolicies(ctx context.Context, g *supervise.Group, s profile.Settings) error {
	store := filepath.Join(w.Paths.Data, "network-policy.json")
	if s.PodNetwork == nil {
		if err := enforce.RemoveTables(); err != nil {
			return err
		}
		return os.RemoveAll(store)
	}
	node := &enforce.Node{
		Name: w.Identity.Name, Client: w.client, Watcher: w.watcher, Store: store,
		Enforcer: enforce.New(enforce.Config{
			NFT: lookPath(w.searchPath, "nft"), Leases: w.Paths.PodAddresses(), Records: layout.CNIResults,
			PodRanges: s.PodCIDRs(), DNS: w.dnsAddress(), OverlayPort: podnet.OverlayPort, OverlayID: podnet.OverlayID,
			IPVS: s.KubeProxy.Mode == v1beta1.ProxyIPVS, Patience: policyPatience, Courtesy: policyCourtesy,
		}),
	}
	g.Loop(supervise.Loop{Name: "policy-plugin", Every: time.Minute, Run: func(ctx context.Context) error {
		return health.Warning(errors.Join(w.sharePolicyPlugin(), w.advisePolicyPlugin(ctx)))
	}})
	return node.Start(ctx, g)
}

// sharePolicyPlugin puts our plugin beside the user's own bridge plugin. A runtime that atoll has not configured looks only there.
func (w *Worker) sharePolicyPlugin() error {
	if lookPath(layout.CNIPluginDir, "bridge") == "" {
		return nil
	}
	source, target := filepath.Join(w.programs.CNIPlugins(), attach.Plugin), filepath.Join(layout.CNIPluginDir, attach.Plugin)
	want, wantErr := os.Stat(source)
	if have, err := os.Stat(target); err == nil && wantErr == nil && have.Size() == want.Size() && have.ModTime().Equal(want.ModTime()) {
		return nil
	}
	program, err := os.ReadFile(source)
	if err = errors.Join(wantErr, err); err == nil {
		err = errors.Join(durable.WriteFile(target, program, 0o755), os.Chtimes(target, time.Time{}, want.ModTime()))
	}
	if err != nil {
		return fmt.Errorf("a runtime that atoll has not configured cannot apply policies to new pods in time until %s is among its CNI plugins: %w", source, err)
	}
	return nil
}
