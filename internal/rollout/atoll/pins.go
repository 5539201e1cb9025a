package atoll

import (
	"context"
	"time"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

// NodeKeys reads the pins.
func (Driver) NodeKeys(ctx context.Context, api *kube.Client) (map[string]string, error) {
	records, err := identity.Registry{Client: api}.Load(ctx)
	keys := map[string]string{}
	for _, pin := range records.Pins {
		keys[pin.Name] = pin.Key
	}
	return keys, err
}

// Admit pins a worker as its join did.
func (Driver) Admit(ctx context.Context, api *kube.Client, worker rollout.Installation) error {
	registry := identity.Registry{Client: api}
	records, err := registry.Load(ctx)
	if err != nil {
		return err
	}
	return registry.Assign(ctx, records, identity.Pin{Name: worker.Name, Key: worker.NodeKey, Address: worker.Address, PinnedAt: time.Now()})
}
