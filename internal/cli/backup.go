package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/take"
	"atoll.dev/atoll/internal/cli/prompt"
	"atoll.dev/atoll/internal/worker"
)

func backupCommands(tools Tools, logs *logFlags) []*cobra.Command {
	return []*cobra.Command{newBackup(logs), newRestore(tools), newRepoint()}
}

func warnOn(cmd *cobra.Command) func(string) {
	return func(message string) { fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", message) }
}

func newBackup(logs *logFlags) *cobra.Command {
	var dirs dirFlags
	var options take.Options
	var savePath string
	var encryptTo []string
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Save the cluster's objects, keys and config from a running controller",
		Long: "Save the cluster's objects, keys and config from a running controller, with its manifests and image archives.\n" +
			"The content of volumes is not in it. Whoever can read the backup has every key of the cluster.",
		Example: "  atoll backup --save-path /srv/backups\n  atoll backup --save-path - --encrypt-to ~/.ssh/id_ed25519.pub > cluster.tar.gz.age",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var pathsErr, recipientsErr error
			options.Paths, pathsErr = dirs.paths()
			options.Recipients, recipientsErr = backup.ParseRecipients(encryptTo)
			if err := errors.Join(pathsErr, recipientsErr); err != nil {
				return err
			}
			logs.logger(cmd)
			options.Warn = warnOn(cmd)
			if err := saveBackup(cmd, options, savePath); err != nil {
				return err
			}
			fmt.Fprintln(cmd.ErrOrStderr(), "The content of volumes is not in the backup; save it separately.")
			return nil
		},
	}
	dirs.Register(cmd.Flags())
	cmd.Flags().StringVar(&savePath, "save-path", ".", "existing directory for the archive, or - for standard output")
	cmd.Flags().BoolVar(&options.NoImages, "no-images", false, "leave the image archives out")
	cmd.Flags().StringArrayVar(&encryptTo, "encrypt-to", nil, "encrypt with age to this recipient or SSH public key, or to those in this file; repeatable")
	return cmd
}

func saveBackup(cmd *cobra.Command, options take.Options, savePath string) error {
	ctx, stop := untilSignalled(cmd.Context())
	defer stop()
	if savePath != "-" {
		path, err := take.ToDir(ctx, options, savePath)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), path)
		}
		return err
	}
	if prompt.IsTerminal(cmd.OutOrStdout()) {
		return errors.New("standard output is a terminal; redirect it, or give --save-path a directory")
	}
	return take.To(ctx, options, cmd.OutOrStdout())
}

func newRepoint() *cobra.Command {
	var dirs dirFlags
	cmd := &cobra.Command{
		Use:   "repoint https://ADDRESS:PORT",
		Short: "Move this worker to a controller that was restored at another address",
		Long: "Move this worker to a controller that was restored at another address. The controller must be running, and\n" +
			"must prove to be of this worker's cluster. Neither the daemon nor any pod restarts.",
		Example: "  atoll repoint https://10.0.0.5:6443",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			if err := worker.Repoint(cmd.Context(), paths, args[0]); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "This worker now follows the controller at", args[0])
			return nil
		},
	}
	dirs.Register(cmd.Flags())
	return cmd
}
