package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/pki"
)

func newCerts() *cobra.Command {
	var dirs dirFlags
	out := formatText
	list := &cobra.Command{
		Use:   "list",
		Short: "Show when each of this host's certificates expires, and when it is renewed",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			infos, err := pki.List(paths.PKI())
			switch {
			case errors.Is(err, fs.ErrPermission):
				return fmt.Errorf("%s is closed to this user; use sudo", paths.PKI())
			case errors.Is(err, fs.ErrNotExist):
				return fmt.Errorf("no node has run with the data directory %s; give --data-dir", paths.Data)
			case err != nil:
				return err
			case out != formatText:
				return printAs(cmd.OutOrStdout(), out, append([]pki.Info{}, infos...))
			}
			return printCerts(cmd.OutOrStdout(), infos)
		},
	}
	list.Flags().VarP(&out, "out", "o", "text, json or yaml")
	cmd := group("certs", "Look at this host's certificates", list)
	dirs.Register(cmd.PersistentFlags())
	return cmd
}

const minutes = "2006-01-02 15:04 MST"

func printCerts(w io.Writer, infos []pki.Info) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "FILE\tSUBJECT\tEXPIRES\tLEFT\tRENEWED")
	for _, info := range infos {
		left, renewed := "expired", "from "+info.Renews.Local().Format(minutes)
		if time.Now().Before(info.NotAfter) {
			left = duration.HumanDuration(time.Until(info.NotAfter))
		}
		switch {
		case info.Error != "":
			fmt.Fprintf(table, "%s\tunusable: %s\n", info.File, info.Error)
			continue
		case !keys.InUse(info.File):
			renewed = "never; atoll did not make it"
		case info.Authority:
			renewed = "by `atoll cluster rotate-ca`"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", info.File, info.Subject, info.NotAfter.Local().Format(minutes), left, renewed)
	}
	return table.Flush()
}
