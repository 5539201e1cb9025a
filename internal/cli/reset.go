package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/reset"
	"atoll.dev/atoll/internal/worker"
)

func newReset(logs *logFlags) *cobra.Command {
	var dirs dirFlags
	var criSocket string
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Remove the node from this host: its pods, network, keys and data",
		Long: "Remove the node from this host: its pods, network, keys and data. Stop the daemon first.\n" +
			"Mounted volumes, the config file and whatever atoll did not put in the data directory stay.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			socket, err := parseCRISocket(criSocket)
			if err != nil {
				return fmt.Errorf("--cri-socket: %w", err)
			}
			return reset.Run(cmd.Context(), reset.Options{
				Paths: paths, CRISocket: socket, Log: logs.logger(cmd),
				CleanKubeProxy: func(ctx context.Context) error { return worker.CleanKubeProxy(ctx, paths.Run) },
			})
		},
	}
	dirs.register(cmd.Flags())
	dirs.registerKubeletRoot(cmd.Flags())
	cmd.Flags().StringP("config", "c", "", "accepted as in k0s; reset needs no config")
	cmd.Flags().StringVar(&criSocket, "cri-socket", "", "the runtime of your own that the node used, as remote:SOCKET")
	return cmd
}
