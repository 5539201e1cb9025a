// Package kubecontrollermanager is kube-controller-manager.
package kubecontrollermanager

import (
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"

	"atoll.dev/atoll/internal/upstream/command"
)

// Run returns the exit code.
func Run(args []string) int { return command.Run(app.NewControllerManagerCommand(), args) }
