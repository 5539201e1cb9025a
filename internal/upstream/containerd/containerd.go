// Package containerd is containerd, and its client ctr.
package containerd

import (
	"context"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // its plugins
	"github.com/containerd/containerd/v2/cmd/containerd/command"
	ctr "github.com/containerd/containerd/v2/cmd/ctr/app"

	"atoll.dev/atoll/internal/upstream/exit"
)

// Run returns the exit code.
func Run(args []string) int {
	return exit.Code("containerd", command.App().Run(context.Background(), append([]string{"containerd"}, args...)))
}

// Ctr runs ctr and returns its exit code.
func Ctr(args []string) int {
	return exit.Code("ctr", ctr.New().Run(context.Background(), append([]string{"ctr"}, args...)))
}
