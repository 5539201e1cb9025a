package labcmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/cluster"
)

func (s *selection) kubeconfig() *cobra.Command {
	return &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print the administrator's kubeconfig, for use on this machine",
		Args:  cobra.NoArgs,
		RunE: s.onLab(func(cmd *cobra.Command, l *lab.Lab, _ []string) error {
			kubeconfig, err := cluster.Kubeconfig(l)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(kubeconfig)
			}
			return err
		}),
	}
}

func (s *selection) load() *cobra.Command {
	return &cobra.Command{
		Use:   "load FILE...",
		Short: "Copy image archives to every host that runs pods",
		Args:  cobra.MinimumNArgs(1),
		RunE: s.onLab(func(cmd *cobra.Command, l *lab.Lab, archives []string) error {
			nodes, err := cluster.Load(l, archives)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Copied to %s. The images are imported in the background.\n", strings.Join(nodes, ", "))
			}
			return err
		}),
	}
}

func (s *selection) exec() *cobra.Command {
	return &cobra.Command{
		Use:     "exec HOST -- COMMAND [ARG...]",
		Short:   "Run a command in a host",
		Example: "  sudo atoll lab exec controller1 -- atoll kubectl get nodes",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("give a host and a command, as in: atoll lab exec controller1 -- atoll status")
			}
			return nil
		},
		RunE: s.onLab(func(cmd *cobra.Command, l *lab.Lab, args []string) error {
			host, err := l.Host(args[0])
			if err != nil {
				return err
			}
			command := host.Command(cmd.Context(), args[1:]...)
			if term, ok := os.LookupEnv("TERM"); ok {
				command.Env = append(command.Env, "TERM="+term)
			}
			// Replacing this process hands over the terminal, the signals and the exit code.
			return syscall.Exec(command.Path, command.Args, command.Env)
		}),
	}
}

func (s *selection) logs() *cobra.Command {
	return &cobra.Command{
		Use:   "logs HOST",
		Short: "Print the output of a host's daemon",
		Args:  cobra.ExactArgs(1),
		RunE: s.onLab(func(cmd *cobra.Command, l *lab.Lab, args []string) error {
			host, err := l.Host(args[0])
			if err != nil {
				return err
			}
			log, err := os.Open(host.LogFile())
			if err != nil {
				return err
			}
			defer log.Close()
			_, err = io.Copy(cmd.OutOrStdout(), log)
			return err
		}),
	}
}
