package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
)

func newKubeconfig() *cobra.Command {
	flags := &kubeconfigFlags{}
	cmd := group("kubeconfig", "Print and revoke kubeconfigs for people",
		newKubeconfigAdmin(flags), newKubeconfigCreate(flags), newKubeconfigList(&flags.dirs), newKubeconfigRevoke(&flags.dirs))
	flags.dirs.Register(cmd.PersistentFlags())
	flags.config.Register(cmd.PersistentFlags())
	return cmd
}

type kubeconfigFlags struct {
	dirs   dirFlags
	config configFlags
}

// print writes the kubeconfig that build makes for the API's address.
func (f *kubeconfigFlags) print(cmd *cobra.Command, build func(paths layout.Paths, server string) (pki.Kubeconfig, error)) error {
	paths, err := f.dirs.paths()
	if err != nil {
		return err
	}
	server, running := admin.RunningServer(cmd.Context(), paths)
	if !running || cmd.Flags().Changed("config") {
		config, _, err := f.config.load(cmd, true)
		if err != nil {
			return err
		}
		if server, err = admin.ConfiguredServer(paths, config.Spec.API); err != nil {
			return err
		}
	}
	kubeconfig, err := build(paths, server)
	if err != nil {
		return err
	}
	data, err := kubeconfig.Encode()
	if err == nil {
		_, err = cmd.OutOrStdout().Write(data)
	}
	return err
}

func newKubeconfigAdmin(flags *kubeconfigFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "admin",
		Short: "Print the administrator's kubeconfig",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return flags.print(cmd, admin.Kubeconfig) },
	}
}

func newKubeconfigCreate(flags *kubeconfigFlags) *cobra.Command {
	var person admin.Person
	cmd := &cobra.Command{
		Use:     "create USER",
		Short:   "Sign a certificate for a user and print its kubeconfig; RBAC decides what they may do",
		Example: "  atoll kubeconfig create auditor --groups viewers > auditor.conf",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if person.Name = args[0]; person.Name == "" || person.Context == "" {
				return errors.New("the user and --context-name must not be empty")
			}
			if person.Lifetime <= 0 {
				return fmt.Errorf("--certificate-expires-after %s leaves no time; give a duration such as 720h", person.Lifetime)
			}
			return flags.print(cmd, func(paths layout.Paths, server string) (pki.Kubeconfig, error) {
				kubeconfig, err := person.Kubeconfig(paths, server)
				if err == nil {
					for _, warning := range admin.Record(cmd.Context(), paths, kubeconfig) {
						warnOn(cmd)(warning)
					}
				}
				return kubeconfig, err
			})
		},
	}
	cmd.Flags().StringSliceVar(&person.Groups, "groups", nil, "the user's groups, separated by commas")
	cmd.Flags().DurationVar(&person.Lifetime, "certificate-expires-after", 8760*time.Hour, "how long the certificate is valid")
	cmd.Flags().StringVar(&person.Context, "context-name", "k0s", "name of the context and its cluster")
	return cmd
}
