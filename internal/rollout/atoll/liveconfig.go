package atoll

import (
	"context"

	"atoll.dev/atoll/internal/rollout"
)

// LiveConfig is what a controller says about its dynamic config.
type LiveConfig interface {
	// ConfigEvents lists what the controllers made of each revision, as text, json or yaml. It fails if the config is not dynamic.
	ConfigEvents(ctx context.Context, format string) (string, error)
	// ConfigVerdict waits until the controller runs with the current revision, or refuses it.
	ConfigVerdict(context.Context) (string, error)
}

var _ interface {
	rollout.Node
	LiveConfig
} = (*node)(nil)

func (n *node) ConfigEvents(ctx context.Context, format string) (string, error) {
	return n.output(ctx, n.inDataDir("config", "status", "--output="+format))
}

func (n *node) ConfigVerdict(ctx context.Context) (string, error) {
	return n.output(ctx, n.inDataDir("agent", "verdict"))
}
