package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/swap"
	"atoll.dev/atoll/internal/trial"
)

// agentUpdateCommands are run by the executable that is being replaced.
func agentUpdateCommands(dirs *dirFlags, limit *time.Duration) []*cobra.Command {
	return []*cobra.Command{{
		Use: "try FILE", Short: "Put a new executable on trial, and print why if the host has returned to this one", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			record, err := trial.Daemon{Socket: paths.StatusSocket}.Try(cmd.Context(), args[0], *limit)
			if failure := record.Failure(); failure != nil {
				fmt.Fprintln(cmd.OutOrStdout(), failure)
			}
			return err
		},
	}, {
		Use: "withdraw", Short: "Call a trial off", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return withdrawTrial() },
	}, {
		Use: "backup", Short: "Have the controller take a backup beside its scheduled ones, and print its path", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			path, err := status.Backup(cmd.Context(), paths.StatusSocket)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}}
}

func withdrawTrial() error {
	path, err := swap.StartedBy()
	return errors.Join(err, swap.At(path).Withdraw())
}
