// Package schemacmd is the command that prints a config file's JSON Schema.
package schemacmd

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// New returns the subcommand of parent for the file NAME.yaml.
func New(parent, name, schema string) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   fmt.Sprintf("Print the JSON Schema of %s.yaml, for editors", name),
		Example: fmt.Sprintf("  atoll %s schema > %s.schema.json", parent, name),
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), schema)
			return err
		},
	}
}
