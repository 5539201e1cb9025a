package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/restore"
	"atoll.dev/atoll/internal/host/durable"
)

func newRestore(tools Tools) *cobra.Command {
	var dirs dirFlags
	var configOut string
	var identityFiles []string
	cmd := &cobra.Command{
		Use:   "restore FILE|-",
		Short: "Make this host the controller of a cluster from a backup of atoll or k0s",
		Long: "Make this host the controller of a cluster from a backup of atoll or k0s. The host may have any name and address,\n" +
			"and must hold no cluster. Nothing is written until the whole backup has been verified. Start the controller afterwards.",
		Example: "  atoll restore k0s_backup_2026-03-01T02_00_00_000Z.tar.gz --config-out /etc/k0s/k0s.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			paths, pathsErr := dirs.paths()
			identities, identitiesErr := backup.ReadIdentities(identityFiles)
			if err := errors.Join(pathsErr, identitiesErr); err != nil {
				return err
			}
			archive, err := openBackup(cmd, args[0])
			if err != nil {
				return err
			}
			if file, ok := archive.(*os.File); ok && args[0] != "-" {
				defer file.Close()
			}
			s, err := restore.Run(cmd.Context(), restore.Options{
				Paths: paths, Identities: identities, Etcd: tools.RestoreEtcd, Warn: warnOn(cmd),
				Accepted: func(s backup.Summary) error { return writeRestoredConfig(cmd, s, configTarget(configOut, args[0], s)) },
			}, archive)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Restored the backup of %s into %s. Start the controller with the flags it had, and no token.\n"+
				"If its address is new, correct it in the config, and then run `atoll repoint https://ADDRESS:6443` on each worker.\n",
				s.Created.Local().Format("2006-01-02 15:04:05 MST"), paths.Data)
			return nil
		},
	}
	dirs.Register(cmd.Flags())
	cmd.Flags().StringVar(&configOut, "config-out", "", "file for the backup's config, or - for standard output (default k0s_<time of the backup>.yaml, or - when the backup comes from standard input)")
	cmd.Flags().StringArrayVar(&identityFiles, "identity", nil, "file with the age identity or SSH private key that decrypts the backup; repeatable")
	return cmd
}

func openBackup(cmd *cobra.Command, name string) (io.Reader, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("cannot read the backup: %w", err)
		}
		return file, nil
	}
	if file, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return nil, errors.New("standard input is a terminal; pipe the backup in, or name its file")
	}
	return cmd.InOrStdin(), nil
}

func configTarget(configOut, archive string, s backup.Summary) string {
	switch {
	case configOut != "":
		return configOut
	case archive == "-":
		return "-"
	}
	stamp, named := strings.CutPrefix(filepath.Base(archive), "k0s_backup_")
	if stamp, _, _ = strings.Cut(stamp, ".tar.gz"); !named {
		stamp = backup.Stamp(s.Created)
	}
	return "k0s_" + stamp + ".yaml"
}

func writeRestoredConfig(cmd *cobra.Command, s backup.Summary, target string) (err error) {
	if target == os.DevNull {
		return nil
	}
	text := s.Config
	if len(text) == 0 {
		defaults := v1beta1.Default().ForPrinting(false)
		defaults.Spec.Storage.Type = s.Storage
		if text, err = yaml.Marshal(defaults); err != nil {
			return err
		}
	}
	if _, _, err := v1beta1.Parse(backup.ConfigEntry, text, v1beta1.IPv6SingleStack); err != nil {
		warnOn(cmd)("the backup's config must be corrected before a controller starts with it:\n" + err.Error())
	}
	if target == "-" {
		_, err := cmd.OutOrStdout().Write(text)
		return err
	}
	// A rename would replace a device, or the link that /dev/stdout is.
	if info, err := os.Lstat(target); err == nil && !info.Mode().IsRegular() {
		return explainConfigOut(os.WriteFile(target, text, 0o600))
	}
	if err := setAside(cmd, target, text); err != nil {
		return explainConfigOut(err)
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), durable.WriteFile(target, text, 0o600)); err != nil {
		return explainConfigOut(err)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The backup's config is in", target)
	return nil
}

// setAside keeps a file that has other content than text, and never over one that was kept before.
func setAside(cmd *cobra.Command, file string, text []byte) error {
	present, _ := os.ReadFile(file)
	if len(present) == 0 || bytes.Equal(present, text) {
		return nil
	}
	for kept := file + ".old"; ; kept += ".old" {
		if earlier, err := os.ReadFile(kept); err != nil || bytes.Equal(earlier, present) {
			warnOn(cmd)(fmt.Sprintf("%s differs from the backup's config, and is kept as %s", file, kept))
			return durable.WriteFile(kept, present, 0o600)
		}
	}
}

func explainConfigOut(err error) error {
	if err != nil {
		return fmt.Errorf("nothing was restored; choose another --config-out: %w", err)
	}
	return nil
}
