package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cli/schemacmd"
	"atoll.dev/atoll/schemas"
)

func newConfig() *cobra.Command {
	return group("config", "Write and check ClusterConfig files, and edit the dynamic config",
		newConfigCreate(), newConfigValidate(), schemacmd.New("config", "k0s", schemas.K0s), newConfigEdit(), newConfigStatus())
}

// formerConfigNames returns the commands under the names that k0s once had for them.
func formerConfigNames() []*cobra.Command {
	create, validate := newConfigCreate(), newConfigValidate()
	create.Use, create.Hidden, validate.Use = "default-config", true, "config"
	parent := group("validate", "", validate)
	parent.Hidden = true
	return []*cobra.Command{create, parent}
}

func newConfigCreate() *cobra.Command {
	var config configFlags
	var includeImages bool
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Print the default config",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := v1beta1.ParseGates(config.Gates); err != nil {
				return err
			}
			return printAs(cmd.OutOrStdout(), formatYAML, v1beta1.Default().ForPrinting(includeImages))
		},
	}
	new(dirFlags).Register(cmd.Flags())
	config.RegisterGates(cmd.Flags())
	cmd.Flags().BoolVar(&includeImages, "include-images", false, "also print the images section")
	return cmd
}

func newConfigValidate() *cobra.Command {
	var config configFlags
	cmd := &cobra.Command{
		Use:     "validate",
		Short:   "Check a config, and name every problem in it",
		Example: "  atoll config validate -c k0s.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("name the file with -c, as in `atoll config validate -c %s`", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, findings, err := config.load(cmd, !cmd.Flags().Changed("config"))
			for _, finding := range findings {
				fmt.Fprintln(cmd.ErrOrStderr(), finding)
			}
			return err
		},
	}
	new(dirFlags).Register(cmd.Flags())
	config.Register(cmd.Flags())
	config.RegisterGates(cmd.Flags())
	return cmd
}
