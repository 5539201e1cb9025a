package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/execute"
	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/fleet"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/rollout/atoll"
)

// RunFleet is the program that a controller starts for --enable-fleet.
func RunFleet(args []string) int {
	execute.DropUpstreamFlags()
	// The daemon adds the time.
	plain := &slog.HandlerOptions{ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey && len(groups) == 0 {
			return slog.Attr{}
		}
		return a
	}}
	o := fleet.Options{Atoll: atoll.Driver{NormalArgs: nodeflags.NormalInstallArgs}, Log: slog.New(slog.NewTextHandler(os.Stderr, plain))}
	var dataDir string
	cmd := &cobra.Command{Use: component.Fleet, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) (err error) {
		if o.Paths, err = layout.New(dataDir, "", ""); err != nil {
			return err
		}
		ctx, stop := untilSignalled(cmd.Context())
		defer stop()
		return fleet.Run(ctx, o)
	}}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "")
	cmd.Flags().StringVar(&o.Controller, "controller", "", "")
	cmd.Flags().DurationVar(&o.Period, "period", 0, "")
	return execute.Command(cmd, args, os.Stdin, os.Stderr)
}
