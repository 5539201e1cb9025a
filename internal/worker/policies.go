package worker

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/layout"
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
	return node.Start(ctx, g)
}
