package clustercmd

import (
	"io"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/schemas"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of k0sctl.yaml, for editors",
		Example: "  atoll cluster schema > k0sctl.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), schemas.K0sctl)
			return err
		},
	}
}
