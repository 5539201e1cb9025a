package airgapcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/airgap"
	"atoll.dev/atoll/internal/airgap/registry"
)

func newListImages() *cobra.Command {
	var declared declarationFlags
	var servers registryFlags
	var platforms []string
	cmd := &cobra.Command{
		Use:   "list-images",
		Short: "Print the images that a config and its manifests need",
		Long: "Print the images of a config's Helm charts, of the manifests that a cluster file carries, and of those given with -f.\n" +
			"atoll itself needs none.",
		Example: "  atoll airgap list-images -c k0sctl.yaml -f apps/ | atoll airgap bundle-artifacts -o apps.tar",
		Args:    cobra.NoArgs,
		RunE: interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
			_, platformErr := parsePlatforms(platforms)
			client, clientErr := registry.New(servers.Options)
			d, err := declared.load(cmd)
			if err := errors.Join(platformErr, clientErr, err); err != nil {
				return err
			}
			found, err := d.Find(ctx, airgap.FromServers(client))
			if err != nil {
				return err
			}
			if len(found.Images) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "Notice: no image is needed: atoll has no system images, and no chart or manifest names one")
			}
			for _, name := range found.Names() {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), name); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	declared.registerConfig(flags, "k0s.yaml or k0sctl.yaml")
	declared.registerManifests(flags)
	servers.register(flags)
	flags.Bool("all", false, "as in k0s; the list is the same, since there are no system images")
	flags.StringSliceVar(&platforms, "platform", nil, "as in k0s; the list is the same for every Linux platform")
	for _, name := range []string{"data-dir", "status-socket"} {
		flags.String(name, "", "as in k0s; no daemon is asked")
	}
	return cmd
}
