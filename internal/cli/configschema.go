package cli

import (
	"io"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/schemas"
)

func newConfigSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of k0s.yaml, for editors",
		Example: "  atoll config schema > k0s.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), schemas.K0s)
			return err
		},
	}
}
