package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/node"
	"atoll.dev/atoll/internal/pki/token"
)

func daemonOptions(f *nodeflags.Daemon, logs *logFlags, cmd *cobra.Command, args []string, role token.Role) (node.Options, error) {
	o := node.Options{Log: logs.logger(cmd), Args: withoutToken(os.Args, args), IgnorePreflight: f.IgnorePreflight}
	if f.MetricsAddress != "0" {
		o.MetricsAddress = f.MetricsAddress
	}
	var flagsErr, tokenErr error
	if o.Worker, flagsErr = f.WorkerOptions(); flagsErr == nil {
		flagsErr = showLibraryLogs(cmd, o.Worker.LogLevels.For(component.Konnectivity))
	}
	if o.Token, tokenErr = tokenSource(args, f.TokenFile, role); tokenErr != nil {
		tokenErr = fmt.Errorf("the join token: %w", tokenErr)
	}
	return o, errors.Join(flagsErr, tokenErr)
}
