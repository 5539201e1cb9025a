package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/status"
)

func newStatus() *cobra.Command {
	var dirs dirFlags
	out := formatText
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say what runs on this host, and what is unhealthy and why",
		Long:  "Say what runs on this host, and what is unhealthy and why.\nThe exit code is 0 whenever the daemon runs, healthy or not.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			s, err := admin.Status(cmd.Context(), paths)
			if err != nil {
				return err
			}
			if out != formatText {
				return printAs(cmd.OutOrStdout(), out, s)
			}
			printStatus(cmd.OutOrStdout(), s)
			return nil
		},
	}
	dirs.Register(cmd.PersistentFlags())
	cmd.Flags().VarP(&out, "out", "o", "text, json or yaml")
	cmd.AddCommand(newStatusComponents(&dirs))
	return cmd
}

func printStatus(w io.Writer, s status.Status) {
	fmt.Fprintf(w, "Version: %s\nProcess ID: %d\nRole: %s\nWorkloads: %t\nSingleNode: %t\n", s.Version, s.Pid, s.Role, s.Workloads, s.SingleNode)
	if probe := s.WorkerToAPIConnectionStatus; s.Workloads {
		fmt.Fprintf(w, "Kube-api probing successful: %t\nKube-api probing last error: %s\n", probe.Success, strings.ReplaceAll(probe.Message, "\n", "; "))
	}
	fmt.Fprintf(w, "Address: %s (%s)\n", s.Address, s.AddressReason)
	if s.LastBackup != "" {
		fmt.Fprintln(w, "Last backup:", s.LastBackup)
	}
	if len(s.Problems) == 0 {
		fmt.Fprintln(w, "Health: all is well")
	} else {
		fmt.Fprintln(w, "Health: needs attention")
		printProblems(w, s.Problems)
	}
	if len(s.Warnings) > 0 {
		fmt.Fprintln(w, "Warnings:")
		printProblems(w, s.Warnings)
	}
}

func printProblems(w io.Writer, problems []health.Problem) {
	for _, p := range problems {
		fmt.Fprintf(w, "  - %s (for %s): %s\n", p.Component, time.Since(p.Since).Round(time.Second), strings.ReplaceAll(p.Message, "\n", "\n      "))
	}
}

func newStatusComponents(dirs *dirFlags) *cobra.Command {
	var count int
	cmd := &cobra.Command{
		Use:   "components",
		Short: "Show each component's latest probes and events",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			history, err := status.Components(cmd.Context(), paths.StatusSocket, count)
			if err != nil {
				return err
			}
			return printAs(cmd.OutOrStdout(), formatYAML, history)
		},
	}
	cmd.Flags().IntVar(&count, "max-count", 1, "how many of each to show, up to 10")
	return cmd
}
