package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot"
	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/swap"
)

func newUpdate(logs *logFlags) *cobra.Command {
	return group("update", "Follow updates, and serve them inside an air gap", newUpdateStatus(), newUpdateServe(logs))
}

type updateStatus struct {
	Version string `json:"version"`
	// Last is this host's last trial.
	Last *swap.Record `json:"last,omitempty"`
	// Cluster is known only on a controller.
	Cluster *autopilot.Overview `json:"cluster,omitempty"`
}

func newUpdateStatus() *cobra.Command {
	var dirs dirFlags
	output := formatText
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show this host's last update, and on a controller each host's version and the plan's progress",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			s, err := lookAtUpdates(cmd.Context(), paths)
			if s.Version == "" {
				return err
			} else if output != formatText {
				return errors.Join(printAs(cmd.OutOrStdout(), output, s), err)
			}
			return errors.Join(s.print(cmd.OutOrStdout()), err)
		},
	}
	dirs.Register(cmd.Flags())
	cmd.Flags().VarP(&output, "output", "o", "text, json or yaml")
	return cmd
}

// lookAtUpdates returns what the host knows even if the API does not answer.
func lookAtUpdates(ctx context.Context, paths layout.Paths) (s updateStatus, err error) {
	daemon, err := status.Get(ctx, paths.StatusSocket)
	if err != nil {
		return s, err
	}
	s.Version = daemon.Version
	if last := swap.Executable(daemon.Executable).Last(); daemon.Executable != "" && last.Verdict != "" {
		s.Last = &last
	}
	if daemon.Role != status.Controller {
		return s, nil
	}
	api, err := admin.API(paths)
	if err != nil {
		return s, err
	}
	overview, err := autopilot.Look(ctx, api)
	if err == nil {
		s.Cluster = &overview
	}
	return s, admin.Explain(err)
}

func (s updateStatus) print(w io.Writer) error {
	fmt.Fprintln(w, "This host:", s.Version)
	if r := s.Last; r != nil {
		outcome := fmt.Sprintf("from %s to %s", r.From, r.To)
		if r.Verdict == swap.Pending {
			outcome += ", on trial"
		} else if err := r.Failure(); err != nil {
			outcome = err.Error()
		}
		fmt.Fprintf(w, "Last update (%s): %s\n", r.At.Local().Format(time.DateTime), outcome)
	}
	if s.Cluster == nil {
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nHOST\tROLE\tVERSION")
	for _, h := range s.Cluster.Hosts {
		role, runs := status.Worker, h.Version
		if h.Controller {
			role = status.Controller
		}
		if h.Trying != "" {
			runs += ", with " + h.Trying + " on trial"
		} else if runs == "" {
			runs = "unknown; it takes no part in plans"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", h.Name, role, oneLine(runs))
	}
	for _, source := range s.Cluster.Sources {
		fmt.Fprintf(table, "\nUpdateConfig %s: %s\n", source.Name, sentence(string(source.State), source.Offered, source.Description))
		printNotices(table, source.Notices)
	}
	printPlan(table, s.Cluster.Plan)
	return table.Flush()
}

func printPlan(table io.Writer, plan *v1beta2.PlanStatus) {
	if plan == nil {
		fmt.Fprintln(table, "\nThere is no plan.")
		return
	}
	fmt.Fprintf(table, "\nPlan: %s\n", sentence(string(plan.State), plan.Progress, plan.Description))
	if printNotices(table, plan.Notices); plan.Backup != "" {
		fmt.Fprintln(table, "Backup:", plan.Backup)
	}
	fmt.Fprintln(table, "COMMAND\tHOST\tSTATE\tDETAIL")
	for _, c := range plan.Commands {
		kind := "k0supdate"
		if c.K0sUpdate == nil {
			kind = "airgapupdate"
		}
		for _, h := range slices.Concat(c.Hosts().Controllers, c.Hosts().Workers) {
			fmt.Fprintf(table, "%d %s\t%s\t%s\t%s\n", c.ID, kind, oneLine(h.Name), h.State, sentence(string(h.Step), h.Detail))
		}
	}
}

func printNotices(w io.Writer, notices []string) {
	for _, notice := range notices {
		fmt.Fprintln(w, "Notice:", oneLine(notice))
	}
}

func sentence(parts ...string) string {
	return oneLine(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", "))
}

// oneLine also keeps what a node has reported from steering the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || r >= 0x7f && r < 0xa0 }), " ")
}
