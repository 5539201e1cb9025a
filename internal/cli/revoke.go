package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/controlplane/admin"
)

func newKubeconfigRevoke(dirs *dirFlags) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:     "revoke USER",
		Short:   "End all of a user's kubeconfigs, or with --file just one",
		Example: "  atoll kubeconfig revoke auditor\n  atoll kubeconfig revoke --file lost.conf",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 1) == (file != "") {
				return errors.New("name one user, or one kubeconfig with --file; `atoll kubeconfig list` shows the users")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			revoke, target := admin.RevokeKubeconfig, file
			if file == "" {
				revoke, target = admin.RevokeUser, args[0]
			}
			outcome, err := revoke(cmd.Context(), paths, target)
			return printOutcome(cmd, outcome, err)
		},
	}
	cmd.Flags().StringVar(&file, "file", "", "a copy of the kubeconfig to revoke")
	return cmd
}

func newKubeconfigList(dirs *dirFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Show the kubeconfigs that were made for people, and which are revoked",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			people, err := admin.People(cmd.Context(), paths)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "USER\tGROUPS\tEXPIRES\tSTATE")
			for _, p := range people {
				if !p.RevokedAt.IsZero() {
					fmt.Fprintf(table, "%s\t-\t-\tany not listed was revoked on %s\n", p.Name, p.RevokedAt.Local().Format(minutes))
				}
				for _, c := range p.Certificates {
					state := "valid"
					if c.Irrevocable() {
						state = "valid, and cannot be revoked"
					} else if c.Revoked {
						state = "revoked"
					}
					fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", p.Name, cmp.Or(strings.Join(c.Groups, ","), "-"), c.NotAfter.Local().Format(minutes), state)
				}
			}
			return table.Flush()
		},
	}
}
