//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/status"
)

const pollInterval = 50 * time.Millisecond

// These stop nothing, and will not pass by themselves.
var lasting = []string{"manifests", "images", "containerd-drop-ins", "registries", "firewall", "host-settings"}

// Await waits until a daemon that answers already has come up, and returns its lesser troubles.
func Await(ctx context.Context, socket string, limit time.Duration) (troubles []string, err error) {
	for deadline := time.Now().Add(limit); ; {
		history, err := status.Components(ctx, socket, 1)
		if err != nil {
			return nil, fmt.Errorf("the daemon has exited: %w", err)
		}
		faults := history.Complaints(component.Vital())
		if len(faults) == 0 {
			return slices.DeleteFunc(history.Complaints(lasting), func(line string) bool { return strings.HasSuffix(line, ": "+health.ErrStarting.Error()) }), nil
		}
		if time.Now().After(deadline) {
			failure := fmt.Errorf("the daemon has not come up within %s", limit)
			for _, fault := range faults {
				failure = errors.Join(failure, errors.New("  "+fault))
			}
			return nil, failure
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}
