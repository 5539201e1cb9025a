// Command baseline runs plain upstream Kubernetes in a lab host, for the benchmarks to hold atoll against.
// `baseline prepare ADDRESS` makes all that can be ready beforehand, and `baseline run ADDRESS` starts the programs.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
)

// The benchmarks put upstream's executables into programDir, and image archives into imageDir.
const (
	programDir = "/opt/upstream"
	imageDir   = "/opt/images"
	configDir  = "/etc/kubernetes"
	payloadDir = "/opt/payload"

	nodeName     = "node"
	podRange     = "10.244.0.0/24"
	serviceRange = "10.96.0.0/12"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := errors.New("the arguments are `prepare ADDRESS` or `run ADDRESS`")
	if len(os.Args) == 3 && os.Args[1] == "prepare" {
		err = prepare(os.Args[2])
	} else if len(os.Args) == 3 && os.Args[1] == "run" {
		err = run(ctx, os.Args[2])
	}
	if stop(); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}
