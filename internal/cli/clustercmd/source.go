package clustercmd

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"atoll.dev/atoll/internal/clusterfile"
)

// sourceFlags say where the cluster file is.
type sourceFlags struct{ paths []string }

func (f *sourceFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.paths, "config", "c", nil, "cluster file, glob, directory, or - for standard input; repeatable (default k0sctl.yaml)")
}

// load reads the cluster file and prints its notices.
func (f *sourceFlags) load(cmd *cobra.Command, checkInstallArgs func([]string) error) (*clusterfile.File, error) {
	file, err := clusterfile.Load(clusterfile.Source{
		Paths: f.paths, Stdin: cmd.InOrStdin(), LookupEnv: os.LookupEnv, CheckInstallArgs: checkInstallArgs,
	})
	if err != nil {
		return nil, err
	}
	for _, notice := range file.Notices {
		fmt.Fprintln(cmd.ErrOrStderr(), "Notice:", notice)
	}
	return file, nil
}
