// Package agent is what `cluster apply` asks of the executable on a host, where a shell could not do it.
package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/status"
)

const pollInterval = 50 * time.Millisecond

var (
	// A daemon works when none of these has a problem. Whether its Node is Ready is the API's to say.
	vital = []string{
		"startup", "join", "controller-record", "node-identity", "worker-profile", "api-connection", "image-store",
		component.Etcd, component.Kine, component.APIServer, component.ControllerManager, component.Scheduler,
		component.Containerd, component.Kubelet, component.NodeServices,
	}
	// These stop nothing, and will not pass by themselves.
	lasting = []string{"manifests", "images", "containerd-drop-ins", "registries", "firewall", "host-settings"}
)

// Await waits until a daemon that answers already has come up, and returns its lesser troubles.
func Await(ctx context.Context, socket string, limit time.Duration) (troubles []string, err error) {
	for deadline := time.Now().Add(limit); ; {
		history, err := status.Components(ctx, socket, 1)
		if err != nil {
			return nil, fmt.Errorf("the daemon has exited: %w", err)
		}
		faults := complaints(history, vital, true)
		if len(faults) == 0 {
			return complaints(history, lasting, false), nil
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

func complaints(history health.History, components []string, whileStarting bool) []string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(history.Probes)) {
		for _, probe := range history.Probes[name] {
			if slices.Contains(components, name) && probe.Error != "" && (whileStarting || probe.Error != health.ErrStarting.Error()) {
				lines = append(lines, name+": "+probe.Error)
			}
		}
	}
	return lines
}
