package cli

import (
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/node"
	"atoll.dev/atoll/internal/pki/token"
)

func newController(logs *logFlags) *cobra.Command {
	flags := &nodeflags.Controller{}
	cmd := &cobra.Command{
		Use:     "controller [TOKEN]",
		Aliases: []string{"server"},
		Short:   "Run a control plane; with a token, join an existing one",
		Example: "  atoll controller --single\n  atoll controller -c /etc/k0s/k0s.yaml",
		Args:    nodeflags.AtMostOneToken,
		RunE: func(cmd *cobra.Command, args []string) error {
			options, commonErr := daemonOptions(&flags.Daemon, logs, cmd, args, token.Controller)
			controller, err := controllerOptions(flags, cmd, options.Log)
			if err := errors.Join(commonErr, err); err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			if err := logs.serveProfiles(ctx); err != nil {
				return err
			}
			return node.RunController(ctx, options, controller)
		},
	}
	flags.Register(cmd.Flags())
	return cmd
}

func controllerOptions(f *nodeflags.Controller, cmd *cobra.Command, log *slog.Logger) (node.ControllerOptions, error) {
	o, flagsErr := f.Options(cmd, log)
	config, err := loadConfig(f.Config, cmd, log)
	o.Config, o.ConfigPath = config, f.Config.Path
	return o, errors.Join(flagsErr, err)
}

func loadConfig(f nodeflags.Config, cmd *cobra.Command, log *slog.Logger) (*v1beta1.ClusterConfig, error) {
	config, findings, err := (&configFlags{f}).load(cmd, true)
	for _, finding := range findings {
		log.Warn(finding.String())
	}
	return config, err
}
