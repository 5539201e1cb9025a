// Package kubelet is the kubelet.
package kubelet

import (
	"context"

	"k8s.io/kubernetes/cmd/kubelet/app"

	"atoll.dev/atoll/internal/upstream/command"
)

// Run returns the exit code.
func Run(args []string) int { return command.Run(app.NewKubeletCommand(context.Background()), args) }
