// Package nodeservices is CoreDNS and kube-proxy.
package nodeservices

import (
	"errors"
	"os"

	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"

	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/upstream/command"
	"atoll.dev/atoll/internal/upstream/exit"
)

// Run runs one or both in one process, and returns its exit code.
// args is `[coredns COREFILE] [kube-proxy FLAG...]`.
func Run(args []string) int {
	if len(args) == 2 && args[0] == clusterdns.CheckCommand {
		return exit.Code(component.CoreDNS, checkCorefile(args[1]))
	}
	exited := make(chan int, 2)
	running := false
	if len(args) >= 2 && args[0] == component.CoreDNS {
		corefile := args[1]
		// Both set the process's logger, so one goes after the other; only the wait for the API runs alongside.
		configured := make(chan struct{})
		go func() { exited <- exit.Code(component.NodeServices, coreDNS(corefile, configured)) }()
		select {
		case <-configured:
		case code := <-exited:
			return code
		}
		args, running = args[2:], true
	}
	if len(args) > 0 && args[0] == component.KubeProxy {
		go func() { exited <- command.Run(proxy.NewProxyCommand(), args[1:]) }()
	} else if len(args) > 0 || !running {
		return exit.Code(os.Args[0], errors.New("the arguments are [coredns COREFILE] [kube-proxy FLAG...]"))
	}
	return <-exited
}
