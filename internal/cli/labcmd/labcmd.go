// Package labcmd is the "atoll lab" command.
package labcmd

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/lab"
)

// New returns the command. The program must have called lab.RunInternal.
func New() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lab",
		Short: "Run a cluster on this machine, without Docker or a VM",
		Long: `Run a cluster on this machine, without Docker or a VM. Its hosts are Linux
namespaces that hold nothing but this executable. The commands need root.

Labs are kept in ` + lab.DefaultDir + `, or in $` + lab.DirEnv + `.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var s selection
	cmd.PersistentFlags().StringVar(&s.name, "name", lab.DefaultName, "name of the lab")
	cmd.AddCommand(s.up(), s.down(), s.start(), s.stop(), s.kubeconfig(), s.load(), s.exec(), s.logs(), list())
	return cmd
}

// selection is the lab that the commands act on.
type selection struct{ name string }

// onLab adapts a function that needs the lab to exist.
func (s *selection) onLab(run func(*cobra.Command, *lab.Lab, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		l, err := lab.Open(s.name)
		if err != nil {
			return err
		}
		return run(cmd, l, args)
	}
}

// patience is the --timeout of a command that waits for the cluster.
type patience time.Duration

func (p *patience) register(cmd *cobra.Command) {
	cmd.Flags().DurationVar((*time.Duration)(p), "timeout", 5*time.Minute, "how long to wait for the cluster")
}

// run gives work a context that ends with the timeout or with Ctrl-C.
func (p *patience) run(cmd *cobra.Command, work func(context.Context) error) error {
	timeout := time.Duration(*p)
	if timeout <= 0 {
		return errors.New("--timeout must be positive, as in 10m")
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the --timeout of %s passed", timeout))
	defer cancel()
	return work(ctx)
}
