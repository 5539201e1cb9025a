package clustercmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
)

func newValidate(checkInstallArgs func([]string) error) *cobra.Command {
	var source sourceFlags
	cmd := &cobra.Command{
		Use:     "validate",
		Short:   "Check a cluster file without reaching any host, and name every problem in it",
		Example: "  atoll cluster validate -c k0sctl.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("name the file with -c, as in `atoll cluster validate -c %s`", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := source.load(cmd, checkInstallArgs)
			if err != nil {
				return err
			}
			for _, missing := range file.MissingSources() {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", missing)
			}
			if warning := file.Cluster.LayoutWarning(); warning != "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", warning)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), validSummary(file.Cluster))
			return err
		},
	}
	source.register(cmd.Flags())
	return cmd
}

func validSummary(cluster *v1beta1.Cluster) string {
	counted := func(n int, noun string) string {
		if n != 1 {
			noun += "s"
		}
		return fmt.Sprintf("%d %s", n, noun)
	}
	workers, leaving := 0, 0
	for _, host := range cluster.Spec.Hosts {
		if host.Reset {
			leaving++
		} else if !host.IsController() {
			workers++
		}
	}
	hosts := counted(len(cluster.Controllers()), "controller") + ", " + counted(workers, "worker")
	if leaving > 0 {
		hosts += ", " + counted(leaving, "host") + " to reset"
	}
	return fmt.Sprintf("%s is valid: %s; tolerates %s", cluster.Metadata.Name, hosts, counted(cluster.Tolerates(), "controller failure"))
}
