package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/payload"
	"atoll.dev/atoll/internal/version"
)

func newVersion() *cobra.Command {
	var all, asJSON, licenses bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			switch {
			case licenses:
				notices, err := payload.Licenses()
				fmt.Fprint(out, notices)
				return err
			case asJSON:
				versions := map[string]string{}
				for _, c := range version.Components() {
					versions[c.Name] = c.Version
				}
				return printAs(out, formatJSON, versions)
			case all:
				for _, c := range version.Components() {
					fmt.Fprintf(out, "%s : %s\n", c.Name, c.Version)
				}
			default:
				fmt.Fprintln(out, version.Atoll())
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list the bundled components too")
	cmd.Flags().BoolVarP(&asJSON, "json", "j", false, "list them as JSON")
	cmd.Flags().BoolVar(&licenses, "licenses", false, "print the licence notices of all that is bundled")
	cmd.MarkFlagsMutuallyExclusive("licenses", "all")
	cmd.MarkFlagsMutuallyExclusive("licenses", "json")
	return cmd
}
