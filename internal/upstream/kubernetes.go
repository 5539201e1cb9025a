// Package upstream holds the entry points of the large upstream programs that are linked into atoll.
// Only cmd/atoll imports it, so that every other package builds and tests in seconds.
package upstream

import (
	"context"
	_ "time/tzdata" // CronJob time zones must work on a host with no zone files.

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // the build info metric
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"
)

// APIServer runs kube-apiserver and returns its exit code.
func APIServer(args []string) int { return runCommand(apiserver.NewAPIServerCommand(), args) }

// ControllerManager runs kube-controller-manager and returns its exit code.
func ControllerManager(args []string) int {
	return runCommand(controllermanager.NewControllerManagerCommand(), args)
}

// Scheduler runs kube-scheduler and returns its exit code.
func Scheduler(args []string) int { return runCommand(scheduler.NewSchedulerCommand(), args) }

// Kubelet runs the kubelet and returns its exit code.
func Kubelet(args []string) int {
	return runCommand(kubelet.NewKubeletCommand(context.Background()), args)
}

// KubeProxy runs kube-proxy and returns its exit code.
func KubeProxy(args []string) int { return runCommand(proxy.NewProxyCommand(), args) }

func runCommand(cmd *cobra.Command, args []string) int {
	// Never nil: cobra would fall back to os.Args.
	cmd.SetArgs(append([]string{}, args...))
	return cli.Run(cmd)
}
