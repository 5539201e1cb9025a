package controlplane

import (
	"context"
	"crypto"
	"log/slog"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/nodeapi"
	"atoll.dev/atoll/internal/pki"
)

func (p *Plane) nodeAPI(log *slog.Logger, nodes directory) nodeapi.Server {
	return nodeapi.Server{
		Backups: p.Backups,
		Keeps: func(node, key string) bool {
			pin, _ := nodes.pins().Pin(node)
			return nodes.Admits(node, key) && nodes.Exists(node) && pin.Controller != p.Name()
		},
		Renew: func(ctx context.Context, node string, key crypto.PublicKey) ([]byte, error) {
			if err := p.checkPinned(ctx, nodes, node, pki.Fingerprint(key)); err != nil {
				return nil, err
			}
			log.Info("renewed a node's certificate by its pinned key", "node", node)
			return p.authorities.Cluster.Sign(pki.NodeSubject(node), key, p.spec.API.CA.CertificatesExpireAfter.Duration)
		},
	}
}

// checkPinned asks the caches first, so that a stranger costs no request, and then the API, which is never behind.
func (p *Plane) checkPinned(ctx context.Context, nodes directory, node, key string) error {
	if !nodes.nodes.Synced() || !nodes.records.Synced() {
		return health.ErrStarting
	}
	refusal := identity.Policy{Records: nodes.pins(), NodeExists: nodes.Exists}.Renew(node, key)
	if refusal == nil {
		policy, err := identity.Registry{Client: p.client}.Policy(ctx, p.ranges())
		if err != nil {
			return err
		}
		refusal = policy.Renew(node, key)
	}
	if refusal != nil {
		return nodeapi.Refusal{Reason: refusal.Error()}
	}
	return nil
}
