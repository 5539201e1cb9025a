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
	_ "atoll.dev/atoll/internal/leaninit" // Spares each server the initialisation of the others.
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/thrift"
	"atoll.dev/atoll/internal/upstream/containerd"
	"atoll.dev/atoll/internal/upstream/etcd"
	"atoll.dev/atoll/internal/upstream/kine"
	"atoll.dev/atoll/internal/upstream/kubeapiserver"
	"atoll.dev/atoll/internal/upstream/kubecontrollermanager"
	"atoll.dev/atoll/internal/upstream/kubectl"
	"atoll.dev/atoll/internal/upstream/kubelet"
	"atoll.dev/atoll/internal/upstream/kubescheduler"
	"atoll.dev/atoll/internal/upstream/metricsserver"
	"atoll.dev/atoll/internal/upstream/nodeservices"
)

// Each has only the packages that hack/leaninit names for it.
var servers = map[string]func(args []string) int{
	component.Etcd:              etcd.Run,
	component.Kine:              kine.Run,
	component.APIServer:         kubeapiserver.Run,
	component.ControllerManager: kubecontrollermanager.Run,
	component.Scheduler:         kubescheduler.Run,
	component.MetricsServer:     metricsserver.Run,
	component.Containerd:        containerd.Run,
	component.Kubelet:           kubelet.Run,
	component.NodeServices:      nodeservices.Run,
	component.Fleet:             cli.RunFleet,
}

func main() {
	// Every client in this file then takes a renewed certificate up this soon, and not after five minutes.
	transport.CertCallbackRefreshDuration = pki.ReloadInterval
	name, args := filepath.Base(os.Args[0]), os.Args[1:]
	if server, ok := servers[name]; ok {
		// ps and top would show "exe", after /proc/self/exe.
		_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
		thrift.Start(restOf(name))
		os.Exit(server(args))
	}
	lab.RunInternal()
	if name == container.Entrypoint {
		os.Exit(container.Run(args, os.Stderr))
	}
	if name == "k0sctl" {
		os.Exit(cli.RunK0sctl(args, os.Stdin, os.Stdout, os.Stderr))
	}
	if tool := strings.TrimPrefix(strings.TrimPrefix(name, "k0s-"), "atoll-"); tool == "kubectl" || tool == "ctr" {
		args = append([]string{tool}, args...)
	}
	tools := cli.Tools{Kubectl: kubectl.Run, Ctr: containerd.Ctr, RestoreEtcd: etcd.Restore}
	os.Exit(cli.Run(args, tools, os.Stdin, os.Stdout, os.Stderr))
}

func restOf(server string) thrift.Rest {
	switch server {
	case component.Etcd:
		return thrift.Awake
	case component.APIServer, component.ControllerManager, component.Scheduler, component.MetricsServer, component.Kubelet, component.NodeServices:
		return thrift.LooseTimers
	}
	return thrift.OneCore
}
