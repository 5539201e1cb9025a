package airgapcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/airgap"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/airgap/registry"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/version"
)

func newKit() *cobra.Command {
	var declared declarationFlags
	var servers registryFlags
	var order airgap.Order
	var out output
	cmd := &cobra.Command{
		Use:   "kit -o FILE",
		Short: "Pack executables, images, charts and templates into one file",
		Long: "Pack all that a cluster file needs into one file, for `atoll cluster apply --kit`. It holds no config and no\n" +
			"credentials, and the same parts always give the same bytes.",
		Example: "  atoll airgap kit -c k0sctl.yaml -f apps/ -o site.kit",
		Args:    cobra.NoArgs,
		RunE: interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) (err error) {
			client, clientErr := registry.New(servers.Options)
			order.Declaration, err = declared.load(cmd)
			if err := errors.Join(out.check(cmd), clientErr, err); err != nil {
				return err
			}
			if order.SpoolDir = out.spoolDir(); len(order.Executables) == 0 && version.Executable() == "" {
				return errors.New("name the hosts' atoll with --executable")
			} else if len(order.Executables) == 0 {
				order.Executables = []string{version.Executable()}
			}
			shown := newProgress(cmd)
			defer shown.end()
			if !declared.found {
				shown.Notice("there is no k0sctl.yaml here, so the kit has nothing that one needs; name it with -c")
			}
			packed, err := airgap.Pack(ctx, client, order, shown)
			if err != nil {
				return err
			}
			defer packed.Close()
			for _, part := range packed.Contents().Parts {
				shown.say("%s", partLine(part))
			}
			return out.write(ctx, cmd, shown, packed.Write)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&out.path, "output", "o", "", "the kit to write, or - for standard output")
	declared.registerConfig(flags, "k0sctl.yaml or k0s.yaml", "k0sctl.yaml", "k0sctl.yml")
	declared.registerManifests(flags)
	flags.StringArrayVar(&order.Executables, "executable", nil, "atoll for one architecture, whose images are then fetched; repeatable (default this one)")
	flags.StringArrayVar(&order.Images, "image", nil, "an image that no chart or manifest names; repeatable")
	flags.StringArrayVar(&order.Excluded, "exclude", nil, "an image that reaches the nodes in another way; repeatable")
	flags.StringArrayVar(&order.Templates, "template", nil, "path, URL or oci:// address of a chart for the fleet; repeatable")
	flags.StringArrayVar(&order.K3s, "k3s", nil, "the executable of K3s for one architecture; repeatable")
	flags.StringArrayVar(&order.K3sImages, "k3s-images", nil, "the k3s-airgap-images-ARCH.tar.zst of each --k3s")
	servers.register(flags)
	servers.registerConcurrency(flags)
	return cmd
}

func partLine(part kit.Part) string {
	facts := []string{rollout.Size(part.Size)}
	if part.Name != "" {
		facts = append([]string{part.Name + " " + part.Version}, facts...)
	}
	return fmt.Sprintf("%s (%s)", part.Path, strings.Join(facts, ", "))
}
