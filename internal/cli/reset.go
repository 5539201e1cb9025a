package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/reset"
	"atoll.dev/atoll/internal/worker"
)

func newReset(logs *logFlags) *cobra.Command {
	var dirs dirFlags
	var criSocket string
	var purgeBackups, purgeVolumes bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Remove the node from this host: its service, pods, network, keys and data",
		Long: "Remove the node from this host: its service, pods, network, keys and data. Run `atoll stop` first.\n" +
			"Local and mounted volumes, scheduled backups, the config file and whatever atoll did not put in the data directory stay.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			log := logs.logger(cmd)
			own, stored, err := serviceToReset(cmd.Context(), paths, log)
			if err != nil {
				return err
			}
			storedSocket, _ := cmdline.Value(stored, "cri-socket")
			socket, err := nodeflags.ParseCRISocket(cmp.Or(criSocket, storedSocket))
			if err != nil {
				return fmt.Errorf("--cri-socket: %w", err)
			}
			if err := reset.Run(cmd.Context(), reset.Options{
				Paths: paths, CRISocket: socket, Service: own, Log: log, PurgeBackups: purgeBackups, PurgeVolumes: purgeVolumes,
				CleanKubeProxy: func(ctx context.Context) error { return worker.CleanKubeProxy(ctx, paths.Run) },
			}); err != nil || own == nil {
				return err
			}
			// It would be tried in whichever cluster the host joins next.
			return withdrawTrial()
		},
	}
	dirs.Register(cmd.Flags())
	dirs.RegisterKubeletRoot(cmd.Flags())
	cmd.Flags().BoolVar(&purgeBackups, "purge-backups", false, "also delete the scheduled backups in the data directory, which hold the cluster's keys")
	cmd.Flags().BoolVar(&purgeVolumes, "purge-volumes", false, "also delete the local volumes that atoll made on this host, with all their data")
	cmd.Flags().StringP("config", "c", "", "accepted as in k0s; reset needs no config")
	cmd.Flags().StringVar(&criSocket, "cri-socket", "", "the runtime of your own that the node used, as remote:SOCKET")
	return cmd
}

// serviceToReset returns the service if it goes with the node in paths, and its arguments if they describe that node.
func serviceToReset(ctx context.Context, paths layout.Paths, log *slog.Logger) (*service.Service, []string, error) {
	s, err := service.Find()
	if errors.Is(err, service.ErrNotInstalled) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	// Between two restarts no process holds the data directory's lock.
	if running, err := s.Running(ctx); err != nil {
		return nil, nil, err
	} else if running {
		return nil, nil, fmt.Errorf("%w, as the service %s; run `atoll stop` first", datadir.ErrInUse, s.Name)
	}
	args, err := s.Args()
	if err != nil {
		return nil, nil, err
	}
	switch stored := dirsIn(args); {
	case !stored.uses(paths.Data):
		log.Warn("Leaving the service, because it uses another data directory", "file", s.File)
		return nil, nil, nil
	case s.Foreign:
		log.Warn("Leaving the service, because atoll did not write it; remove it, or it makes a new node at the next boot", "file", s.File)
		return nil, args, nil
	}
	return s, args, nil
}
