package cli

import (
	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/node"
	"atoll.dev/atoll/internal/pki/token"
)

func newWorker(logs *logFlags) *cobra.Command {
	flags := &nodeflags.Daemon{}
	cmd := &cobra.Command{
		Use:     "worker [TOKEN]",
		Short:   "Run a node that joins a cluster and runs its pods",
		Example: "  atoll worker --token-file /etc/k0s/k0stoken",
		Args:    nodeflags.AtMostOneToken,
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := daemonOptions(flags, logs, cmd, args, token.Worker)
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			if err := logs.serveProfiles(ctx); err != nil {
				return err
			}
			return node.RunWorker(ctx, options)
		},
	}
	flags.Register(cmd.Flags())
	return cmd
}
