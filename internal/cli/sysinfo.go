package cli

import (
	"errors"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/profile"
)

func newSysinfo() *cobra.Command {
	var dirs dirFlags
	var options preflight.Options
	out := formatText
	cmd := &cobra.Command{
		Use:   "sysinfo",
		Short: "Check whether this host can be a node",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			options.DataDir, options.PodPrefix = paths.Data, podRange(cmd, paths)
			report := preflight.Run(options)
			if out == formatText {
				err = report.WriteText(cmd.OutOrStdout())
			} else {
				err = printAs(cmd.OutOrStdout(), out, report)
			}
			return errors.Join(err, report.Err())
		},
	}
	dirs.Register(cmd.Flags())
	cmd.Flags().BoolVar(&options.Controller, "controller", true, "check what a controller needs")
	cmd.Flags().BoolVar(&options.Worker, "worker", true, "check what a host that runs pods needs")
	cmd.Flags().VarP(&out, "output", "o", "text, json or yaml")
	return cmd
}

// podRange returns the range that this host has used or is configured for, if it can tell.
func podRange(cmd *cobra.Command, paths layout.Paths) netip.Prefix {
	cached, _ := os.ReadFile(paths.WorkerProfile())
	if p, err := profile.Decode(cached); err == nil {
		return p.Settings.PodCIDR
	}
	if config, _, err := (&configFlags{nodeflags.Config{Path: layout.DefaultConfigFile}}).load(cmd, true); err == nil {
		return config.Spec.Network.PodPrefix()
	}
	return netip.Prefix{}
}
