// Package command runs a Kubernetes server as upstream's main functions do.
package command

import (
	_ "time/tzdata" // CronJob time zones must work on a host with no zone files.

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // the build info metric
)

// Run returns the exit code.
func Run(cmd *cobra.Command, args []string) int {
	// Never nil: cobra would fall back to os.Args.
	cmd.SetArgs(append([]string{}, args...))
	return cli.Run(cmd)
}
