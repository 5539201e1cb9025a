package clustercmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/rollout"
)

func newExport(f *sharedFlags) *cobra.Command {
	var keyPath string
	cmd := &cobra.Command{
		Use:   "export [[USER@]CONTROLLER[:PORT]]",
		Short: "Print the file that was last applied to the cluster, without its secrets",
		Long: "Print the file that was last applied to the cluster. Each secret in it is replaced by a variable that must be set.\n" +
			"The cluster is found by a controller's SSH address, or else by any copy of its file.",
		Example: "  atoll cluster export root@192.0.2.3 > k0sctl.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			export := accessing(func(ctx context.Context, access *rollout.Access, d *display) error {
				applied, err := access.API.Applied(ctx)
				if d.close(); err != nil {
					return err
				}
				if len(applied.File) == 0 {
					return errors.New("no file has been applied to this cluster; `atoll cluster init` begins one")
				}
				_, err = cmd.OutOrStdout().Write(applied.File)
				return err
			})
			switch {
			case len(args) == 0 && keyPath != "":
				return errors.New("--key-path is for a controller that is given by its address")
			case len(args) == 0:
				return f.withEngine(cmd, export)
			case cmd.Flags().Changed("config"):
				return errors.New("give a controller's address or --config, and not both")
			}
			ssh, err := initFlags{keyPath: keyPath}.connection(args[0])
			if err != nil {
				return err
			}
			cluster := v1beta1.Default()
			cluster.Spec.Hosts = []v1beta1.Host{{Role: v1beta1.RoleController, SSH: ssh}}
			file, err := clusterfile.New(cluster, nil)
			if err != nil {
				return err
			}
			f.options.AnyName = true
			return f.withFile(cmd, file, export)
		},
	}
	f.register(cmd.Flags())
	cmd.Flags().StringVarP(&keyPath, "key-path", "i", "", "SSH key for that controller")
	return cmd
}
