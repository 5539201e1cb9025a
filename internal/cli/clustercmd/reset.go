package clustercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/cli/prompt"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/rollout"
)

var errOnlyListed = errors.New("only listed")

func newReset(f *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Wipe the cluster from all the file's hosts",
		Long: "Wipe the cluster from all the file's hosts: pods, keys, objects, the service and the executable.\n" +
			"It lists the hosts and asks first. The data of local and mounted volumes and the scheduled backups stay.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.withEngine(cmd, func(ctx context.Context, e *rollout.Engine, d *display) error {
				name := e.File.Cluster.Metadata.Name
				err := e.Reset(ctx, func(hosts []*rollout.HostFacts) (err error) {
					d.aside(func() { err = f.confirmReset(ctx, cmd, e.File, hosts) })
					return err
				})
				if d.close(); err == nil {
					d.say("%s is gone.", name)
				} else if !errors.Is(err, errOnlyListed) {
					return err
				}
				return nil
			})
		},
	}
	f.register(cmd.Flags())
	f.registerDryRun(cmd.Flags(), "only list the hosts")
	offerForce(cmd.Flags(), "do not ask")
	return cmd
}

func (f *sharedFlags) confirmReset(ctx context.Context, cmd *cobra.Command, file *clusterfile.File, hosts []*rollout.HostFacts) error {
	out, name := cmd.OutOrStdout(), file.Cluster.Metadata.Name
	if len(hosts) == 0 {
		fmt.Fprintf(out, "No host has anything of %s.\n", name)
		return errOnlyListed
	}
	fmt.Fprintf(out, "This deletes the cluster %s, with its keys and all its objects, from:\n", name)
	for _, h := range hosts {
		fmt.Fprintf(out, "  %s (%s, data in %s)\n", h.Label(), cmp.Or(h.Installed.Role, h.Role), h.Installed.DataDir)
		if f.dryRun {
			printHooks(out, "    ", rollout.HookLines(file, h.Host, v1beta1.ActionReset))
		}
	}
	switch {
	case f.dryRun:
		return errOnlyListed
	case f.options.Force:
		return nil
	}
	return prompt.Confirm(ctx, cmd, "the cluster's name", name)
}
