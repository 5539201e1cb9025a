package labcmd

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/lab/control"
)

func (s *selection) up() *cobra.Command {
	spec := cluster.Spec{Executable: control.Self}
	var publish []string
	var timeout patience
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Make a lab and wait until its cluster can run pods",
		Long: `Make a lab and wait until its cluster can run pods.

What a crash or a reboot left of a lab with the same name is removed first.
To resume such a lab instead, use "atoll lab start".`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			spec.Name = s.name
			for _, text := range publish {
				publication, err := cluster.ParsePublication(text)
				if err != nil {
					return err
				}
				spec.Publish = append(spec.Publish, publication)
			}
			return timeout.run(cmd, func(ctx context.Context) error {
				l, err := cluster.Up(ctx, spec, cmd.ErrOrStderr())
				if err == nil {
					printUsage(cmd.OutOrStdout(), l)
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&spec.Controllers, "controllers", 1, "number of controllers")
	flags.IntVar(&spec.Workers, "workers", 1, "number of workers; with 0 the controllers run the pods")
	flags.StringVarP(&spec.ConfigFile, "config", "c", "", "k0s.yaml for the controllers")
	flags.BoolVar(&spec.Egress, "egress", false, "let the lab reach what this machine can reach, by TCP and UDP")
	flags.StringSliceVarP(&publish, "publish", "p", nil, "offer a NodePort on 127.0.0.1, as `PORT:NODEPORT`; port 0 picks a free one")
	timeout.register(cmd)
	return cmd
}

func printUsage(out io.Writer, l *lab.Lab) {
	name := l.Name()
	fmt.Fprintf(out, "Lab %s is up.\n", name)
	for _, forward := range l.Forwards() {
		fmt.Fprintf(out, "  %s %d is at %s\n", forward.Name, forward.HostPort, forward.Address())
	}
	fmt.Fprintf(out, "\nUse it:       %s\n", lab.Hint(name, "exec", "controller1 -- atoll kubectl get nodes"))
	fmt.Fprintf(out, "Own kubectl:  %s\n", lab.Hint(name, "kubeconfig", "> kubeconfig"))
	fmt.Fprintf(out, "Add images:   %s\n", lab.Hint(name, "load", "IMAGES.tar"))
	fmt.Fprintf(out, "Remove it:    %s\n", lab.Hint(name, "down"))
}

func (s *selection) down() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Remove a lab and all its data, whatever state it is in",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := lab.Remove(s.name)
			switch {
			case err != nil:
				return err
			case found:
				fmt.Fprintf(cmd.OutOrStdout(), "Lab %s is removed.\n", s.name)
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "There is no lab %s.\n", s.name)
			}
			return nil
		},
	}
}

func (s *selection) start() *cobra.Command {
	var timeout patience
	cmd := &cobra.Command{
		Use:   "start [HOST...]",
		Short: "Boot the named hosts, or boot all and wait for the API",
		RunE: s.onLab(func(cmd *cobra.Command, l *lab.Lab, names []string) error {
			return timeout.run(cmd, func(ctx context.Context) error {
				if len(names) > 0 {
					return eachHost(cmd, l, names, "running", func(h *lab.Host) error { return h.Start(ctx) })
				}
				if err := cluster.Start(ctx, l); err != nil {
					return err
				}
				printUsage(cmd.OutOrStdout(), l)
				return nil
			})
		}),
	}
	timeout.register(cmd)
	return cmd
}

func (s *selection) stop() *cobra.Command {
	return &cobra.Command{
		Use:   "stop [HOST...]",
		Short: "Cut the power of the named hosts, or of all; their disks stay",
		RunE: s.onLab(func(cmd *cobra.Command, l *lab.Lab, names []string) error {
			return eachHost(cmd, l, names, "stopped", (*lab.Host).Stop)
		}),
	}
}

// eachHost acts on the named hosts, or on all. A wrong name stops it before the first.
func eachHost(cmd *cobra.Command, l *lab.Lab, names []string, outcome string, act func(*lab.Host) error) error {
	var hosts []*lab.Host
	for _, name := range names {
		host, err := l.Host(name)
		if err != nil {
			return err
		}
		hosts = append(hosts, host)
	}
	if len(names) == 0 {
		hosts = l.Hosts()
	}
	for _, host := range hosts {
		if err := act(host); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Host %s is %s.\n", host.Name(), outcome)
	}
	return nil
}
