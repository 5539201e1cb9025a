package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/prompt"
	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/controlplane/membership"
)

func newRecover(dirs *dirFlags) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Go on with this controller alone, when most others are gone for good",
		Long: "Go on with this controller alone, when so many others are gone for good that etcd has no quorum.\n" +
			"Writes that this one had not received are lost, and the others are refused if they return. It asks first.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			outcome, err := admin.Recover(cmd.Context(), paths, func(lost []membership.Member) error {
				out := cmd.ErrOrStderr()
				fmt.Fprintln(out, "This removes all other members from etcd, and loses any write that this controller has not received:")
				for _, member := range lost {
					fmt.Fprintf(out, "  %s (%s)\n", member, map[bool]string{true: "answers", false: "does not answer"}[member.Reachable])
				}
				if len(lost) == 0 {
					fmt.Fprintln(out, "  (this controller knows of none, and could not check that they are down)")
				}
				fmt.Fprintln(out, "They must be off for good. If they are merely cut off from here, there will be two clusters.")
				if force {
					return nil
				}
				return prompt.Confirm(cmd.Context(), cmd, `"recover"`, "recover")
			})
			return printOutcome(cmd, outcome, err)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "do not ask")
	return cmd
}

func newMigrate(dirs *dirFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "migrate",
		Short: "Have the next start move the cluster from SQLite to etcd, so that it can grow",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			outcome, err := admin.Migrate(paths)
			return printOutcome(cmd, outcome, err)
		},
	}
}
