// Command atoll turns Linux machines into Kubernetes clusters. The name that it
// is started under picks the program: atoll itself, a tool, or a supervised server.
package main

import (
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/transport"

	"atoll.dev/atoll/internal/cli"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/container"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/upstream"
)

var servers = map[string]func(args []string) int{
	component.Etcd:              upstream.Etcd,
	component.Kine:              upstream.Kine,
	component.APIServer:         upstream.APIServer,
	component.ControllerManager: upstream.ControllerManager,
	component.Scheduler:         upstream.Scheduler,
	component.MetricsServer:     upstream.MetricsServer,
	component.Containerd:        upstream.Containerd,
	component.Kubelet:           upstream.Kubelet,
	component.NodeServices:      upstream.NodeServices,
	component.Fleet:             cli.RunFleet,
}

func main() {
	lab.RunInternal()
	// Every client in this file then takes a renewed certificate up this soon, and not after five minutes.
	transport.CertCallbackRefreshDuration = pki.ReloadInterval
	name, args := filepath.Base(os.Args[0]), os.Args[1:]
	if server, ok := servers[name]; ok {
		// ps and top would show "exe", after /proc/self/exe.
		_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
		os.Exit(server(args))
	}
	if name == container.Entrypoint {
		os.Exit(container.Run(args, os.Stderr))
	}
	if name == "k0sctl" {
		os.Exit(cli.RunK0sctl(args, os.Stdin, os.Stdout, os.Stderr))
	}
	if tool := strings.TrimPrefix(strings.TrimPrefix(name, "k0s-"), "atoll-"); tool == "kubectl" || tool == "ctr" {
		args = append([]string{tool}, args...)
	}
	tools := cli.Tools{Kubectl: upstream.Kubectl, Ctr: upstream.Ctr, RestoreEtcd: upstream.RestoreEtcd}
	os.Exit(cli.Run(args, tools, os.Stdin, os.Stdout, os.Stderr))
}
