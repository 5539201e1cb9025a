package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/prompt"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/support"
)

func newSupportBundle() *cobra.Command {
	var dirs dirFlags
	var options support.Options
	var output string
	cmd := &cobra.Command{
		Use:   "support-bundle",
		Short: "Collect this host's status, config and logs into one file, with the secrets taken out",
		Long: "Collect this host's status, config and logs into one file, with the secrets taken out. It works while the daemon is down,\n" +
			"and sends nothing anywhere. The file has addresses and the names of hosts and pods; read it before you pass it on.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Paths, err = dirs.paths(); err != nil {
				return err
			}
			if options.LogLines < 1 {
				return errors.New("--log-lines must be 1 or more")
			}
			if output == "-" && prompt.IsTerminal(cmd.OutOrStdout()) {
				return errors.New("standard output is a terminal; redirect it, or give --output a file")
			}
			if info, err := os.Stat(output); output == "" || err == nil && info.IsDir() {
				output = filepath.Join(output, support.Name(time.Now())+".tar.gz")
			} else if _, err := os.Lstat(output); err == nil && output != "-" {
				return fmt.Errorf("%s exists; choose another --output", output)
			}
			options.Warn = warnOn(cmd)
			bundle, err := support.Collect(cmd.Context(), options)
			if err != nil {
				return err
			}
			if output == "-" {
				_, err := cmd.OutOrStdout().Write(bundle)
				return err
			}
			if err := durable.WriteFile(output, bundle, 0o600); err != nil {
				return err
			}
			return printOutcome(cmd, output, nil)
		},
	}
	dirs.Register(cmd.Flags())
	cmd.Flags().StringVarP(&output, "output", "o", "", "new file or existing directory, or - for standard output (default atoll-support-<host>-<time>.tar.gz)")
	cmd.Flags().StringVarP(&options.Config, "config", "c", "", "the config of a controller that is neither running nor a service")
	cmd.Flags().StringVar(&options.LogFile, "log-file", "", "the output of a daemon that is no service")
	cmd.Flags().IntVar(&options.LogLines, "log-lines", 20000, "how many of the log's last lines to take")
	return cmd
}
