// Package kubectl is kubectl.
package kubectl

import (
	"os"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // OIDC
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	"k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/util"
)

// Run returns the exit code.
func Run(args []string) int {
	// kubectl reads os.Args itself, for plugins and aliases.
	os.Args = append([]string{"kubectl"}, args...)
	_, _ = logs.GlogSetter(cmd.GetLogVerbosity(os.Args))
	// CheckErr prints the error and exits.
	util.CheckErr(cli.RunNoErrOutput(cmd.NewDefaultKubectlCommand()))
	return 0
}
