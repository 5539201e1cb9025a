package atoll

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"atoll.dev/atoll/internal/pki/rotation"
	"atoll.dev/atoll/internal/rollout"
)

var _ rollout.Rotator = (*node)(nil)

// rotationStep keeps the keys off the command line.
func rotationStep[Out, In any](ctx context.Context, n *node, step string, in In) (out Out, err error) {
	input, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	cmd := n.inDataDir("agent", "rotation", step)
	cmd.Stdin = bytes.NewReader(input)
	output, err := n.output(ctx, cmd)
	if err != nil && strings.Contains(err.Error(), `unknown command "rotation"`) {
		return out, errors.New("its atoll is too old to replace authorities; run `atoll cluster apply` first")
	} else if err != nil {
		return out, err
	}
	err = json.Unmarshal([]byte(output), &out)
	return out, err
}

func (n *node) StoredRotation(ctx context.Context) (*rotation.Plan, error) {
	return rotationStep[*rotation.Plan](ctx, n, "show", struct{}{})
}

func (n *node) NewRotation(ctx context.Context, config []byte, own *rotation.KeyPair) (rotation.Plan, error) {
	parsed, err := parseConfig(config)
	if err != nil {
		return rotation.Plan{}, err
	}
	return rotationStep[rotation.Plan](ctx, n, "new", rotation.Request{
		Lifetime: parsed.Spec.API.CA.ExpiresAfter.Duration, EtcdLifetime: parsed.Spec.Storage.Etcd.CA.ExpiresAfter.Duration, Own: own,
	})
}

func (n *node) RotationReached(ctx context.Context, plan rotation.Plan) (rotation.Phase, error) {
	return rotationStep[rotation.Phase](ctx, n, "reached", plan)
}

func (n *node) StoreRotation(ctx context.Context, plan rotation.Plan) error {
	_, err := rotationStep[struct{}](ctx, n, "store", plan)
	return err
}

func (n *node) PurgeOldAuthority(ctx context.Context) (int, error) {
	return rotationStep[int](ctx, n, "purge", struct{}{})
}

func (n *node) EndRotation(ctx context.Context) error {
	_, err := rotationStep[struct{}](ctx, n, "end", struct{}{})
	return err
}
