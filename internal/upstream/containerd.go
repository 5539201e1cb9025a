package upstream

import (
	"context"
	"fmt"
	"os"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // its plugins
	"github.com/containerd/containerd/v2/cmd/containerd/command"
	ctr "github.com/containerd/containerd/v2/cmd/ctr/app"
)

// Containerd runs containerd and returns its exit code.
func Containerd(args []string) int {
	return exitCode("containerd", command.App().Run(context.Background(), append([]string{"containerd"}, args...)))
}

// Ctr runs ctr and returns its exit code.
func Ctr(args []string) int {
	return exitCode("ctr", ctr.New().Run(context.Background(), append([]string{"ctr"}, args...)))
}

func exitCode(program string, err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
	return 1
}
