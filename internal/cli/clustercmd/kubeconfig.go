package clustercmd

import (
	"context"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

func newKubeconfig(f *sharedFlags) *cobra.Command {
	var naming kube.Naming
	cmd := &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print the administrator's kubeconfig",
		Example: "  atoll cluster kubeconfig > admin.conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.withAccess(cmd, func(ctx context.Context, access *rollout.Access, d *display) error {
				kubeconfig, err := access.Kubeconfig(ctx, naming)
				if d.close(); err == nil {
					_, err = cmd.OutOrStdout().Write(kubeconfig)
				}
				return err
			})
		},
	}
	f.register(cmd.Flags())
	f.registerDryRun(cmd.Flags(), "the same, since this command changes nothing")
	cmd.Flags().StringVar(&naming.Server, "address", "", "host, host:port or URL of the API (default externalAddress, else a controller)")
	cmd.Flags().StringVarP(&naming.User, "user", "u", "", "user's name (default metadata.user)")
	cmd.Flags().StringVarP(&naming.Cluster, "cluster", "n", "", "name of the cluster and the context (default metadata.name)")
	return cmd
}
