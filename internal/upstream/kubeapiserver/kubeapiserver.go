// Package kubeapiserver is kube-apiserver.
package kubeapiserver

import (
	"k8s.io/kubernetes/cmd/kube-apiserver/app"

	"atoll.dev/atoll/internal/upstream/command"
)

// Run returns the exit code.
func Run(args []string) int { return command.Run(app.NewAPIServerCommand(), args) }
