package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
)

// objectFlags are those of the commands on the ClusterConfig object.
type objectFlags struct {
	dirs   dirFlags
	config configFlags
}

func (f *objectFlags) register(cmd *cobra.Command) {
	f.dirs.Register(cmd.Flags())
	f.config.RegisterGates(cmd.Flags())
}

func (f *objectFlags) open(cmd *cobra.Command) (admin.DynamicConfig, error) {
	if _, err := v1beta1.ParseGates(f.config.Gates); err != nil {
		return admin.DynamicConfig{}, err
	}
	paths, err := f.dirs.paths()
	if err != nil {
		return admin.DynamicConfig{}, err
	}
	return admin.OpenDynamicConfig(cmd.Context(), paths)
}

// kubectl runs on this controller's cluster, whichever other one the user's environment names.
func (f *objectFlags) kubectl(cmd *cobra.Command, args ...string) error {
	kubectl, _, err := cmd.Root().Find([]string{"kubectl"})
	if err != nil {
		return err
	}
	if err := os.Unsetenv(clientcmd.RecommendedConfigPathEnvVar); err != nil {
		return err
	}
	return kubectl.RunE(kubectl, append(args, "--namespace="+clusterconfig.Namespace, "--data-dir="+f.dirs.DataDir))
}

func newConfigEdit() *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "edit",
		Short: "Edit the dynamic config in KUBE_EDITOR or EDITOR, and wait until this controller runs with it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			object, err := flags.open(cmd)
			if err != nil {
				return err
			}
			before, err := object.Revision(cmd.Context())
			if err != nil {
				return err
			}
			if err := flags.kubectl(cmd, "edit", clusterconfig.Resource.GroupResource().String(), clusterconfig.Name); err != nil {
				return err
			}
			if after, err := object.Revision(cmd.Context()); err == nil && after == before {
				return nil
			}
			verdict, err := object.AwaitVerdict(cmd.Context())
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), verdict)
			}
			return err
		},
	}
	flags.register(cmd)
	return cmd
}

func newConfigStatus() *cobra.Command {
	var flags objectFlags
	out := formatText
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List what the controllers made of the dynamic config, oldest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := flags.open(cmd); err != nil {
				return err
			}
			args := []string{"get", "events", "--field-selector=" + clusterconfig.EventSelector}
			if out != formatText {
				args = append(args, "--output="+out.String())
			}
			return flags.kubectl(cmd, args...)
		},
	}
	flags.register(cmd)
	cmd.Flags().VarP(&out, "output", "o", "text, json or yaml")
	return cmd
}
