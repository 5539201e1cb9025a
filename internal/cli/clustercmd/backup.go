package clustercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/cli/prompt"
	"atoll.dev/atoll/internal/rollout"
)

func newBackup(f *sharedFlags) *cobra.Command {
	var output string
	var encryptTo []string
	var noImages bool
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Save the cluster's objects, keys and config on this machine",
		Long: "Save the cluster's objects, keys and config on this machine. The content of volumes is not in the backup.\n" +
			"Whoever can read it has every key of the cluster.",
		Example: "  atoll cluster backup --encrypt-to ~/.ssh/id_ed25519.pub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			recipients, recipientsErr := backup.ParseRecipients(encryptTo)
			path, pathErr := backupPath(output, len(recipients) > 0, cmd.OutOrStdout())
			if err := errors.Join(recipientsErr, pathErr); err != nil {
				return err
			}
			return f.withAccess(cmd, func(_ context.Context, access *rollout.Access, d *display) error {
				if f.dryRun {
					d.close()
					fmt.Fprintf(cmd.OutOrStdout(), "A backup would be taken on %s and written to %s.\n", access.Host.Label(), path)
					printHooks(cmd.OutOrStdout(), "    ", access.HookLines(v1beta1.ActionBackup))
					return nil
				}
				if err := access.Backup(!noImages, func(archive io.Reader) error { return saveBackup(path, cmd.OutOrStdout(), archive, recipients) }); err != nil {
					return err
				}
				if d.close(); path != "-" {
					fmt.Fprintln(cmd.OutOrStdout(), path)
				}
				d.say("The content of volumes is not in the backup; save it separately.")
				return nil
			})
		},
	}
	f.register(cmd.Flags())
	f.registerDryRun(cmd.Flags(), "say what would be done")
	cmd.Flags().StringVarP(&output, "output", "o", "", "file or existing directory, or - for standard output (default k0s_backup_<unix time>.tar.gz)")
	cmd.Flags().BoolVar(&noImages, "no-images", false, "leave the controller's image archives out")
	cmd.Flags().StringArrayVar(&encryptTo, "encrypt-to", nil, "encrypt with age to this recipient or SSH public key, or to those in this file; repeatable")
	return cmd
}

func backupPath(output string, encrypted bool, stdout io.Writer) (string, error) {
	name := fmt.Sprintf("k0s_backup_%d.tar.gz", time.Now().Unix())
	if encrypted {
		name += ".age"
	}
	if output == "-" && prompt.IsTerminal(stdout) {
		return "", errors.New("standard output is a terminal; redirect it, or give --output a file")
	}
	if info, err := os.Stat(output); err == nil && info.IsDir() && output != "-" {
		return filepath.Join(output, name), nil
	}
	if _, err := os.Stat(filepath.Dir(output)); err != nil {
		return "", fmt.Errorf("--output: %w", err)
	}
	return cmp.Or(output, name), nil
}

// saveBackup leaves no file unless all of the archive could be read.
func saveBackup(path string, stdout io.Writer, archive io.Reader, recipients []backup.Recipient) error {
	content, sink := io.Pipe()
	defer content.Close()
	go func() {
		encrypted, err := backup.Encrypt(sink, recipients)
		if err == nil {
			_, err = io.Copy(encrypted, archive)
		}
		if err == nil {
			err = encrypted.Close()
		}
		_ = sink.CloseWithError(err)
	}()
	return writePrivate(path, stdout, content)
}
