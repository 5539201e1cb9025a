package clustercmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

// clusterStatus is the output of `cluster status`.
type clusterStatus struct {
	Name string `json:"name"`
	// InSync says that apply would find no problem and change nothing.
	InSync bool `json:"inSync"`
	// Healthy says that every host that is to stay runs without complaint, and every node is Ready.
	Healthy     bool              `json:"healthy"`
	Tolerates   int               `json:"tolerates"`
	LastApplied *kube.Revision    `json:"lastApplied,omitempty"`
	Hosts       []hostStatus      `json:"hosts"`
	Drift       []rollout.Change  `json:"drift"`
	Strays      []string          `json:"strays"`
	Problems    []rollout.Problem `json:"problems"`
	Notices     []rollout.Notice  `json:"notices"`
}

type hostStatus struct {
	Host     string           `json:"host"`
	Name     string           `json:"name,omitempty"`
	Role     v1beta1.Role     `json:"role"`
	Address  netip.Addr       `json:"address,omitzero"`
	Version  string           `json:"version,omitempty"`
	State    rollout.State    `json:"state"`
	Troubles []string         `json:"troubles"`
	Warnings []string         `json:"warnings"`
	Drift    []rollout.Change `json:"drift"`
}

func newStatus(f *sharedFlags) *cobra.Command {
	var format string
	var check bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each host's state, and how it differs from the file",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkFormat(format); err != nil {
				return err
			}
			return f.withEngine(cmd, func(ctx context.Context, e *rollout.Engine, d *display) error {
				plan, err := e.Plan(ctx)
				if d.close(); err != nil {
					return err
				}
				s := statusOf(plan, e.File.Cluster)
				if err := s.print(cmd.OutOrStdout(), format); err != nil || !check || s.InSync && s.Healthy {
					return err
				}
				return errors.New("the cluster is unhealthy, or not as declared")
			})
		},
	}
	f.register(cmd.Flags())
	cmd.Flags().StringVarP(&format, "output", "o", "text", "text, json or yaml")
	cmd.Flags().BoolVar(&check, "check", false, "fail unless the cluster is healthy and as declared")
	return cmd
}

func checkFormat(format string) error {
	if !slices.Contains([]string{"text", "json", "yaml"}, format) {
		return fmt.Errorf("there is no --output %q; choose from text, json and yaml", format)
	}
	return nil
}

// list keeps an empty list from becoming null.
func list[T any](items []T) []T { return append([]T{}, items...) }

func statusOf(plan *rollout.Plan, cluster *v1beta1.Cluster) clusterStatus {
	s := clusterStatus{
		Name: cluster.Metadata.Name, InSync: !plan.Changed() && len(plan.Problems) == 0, Healthy: true, Tolerates: cluster.Tolerates(),
		Drift: list(plan.Changes), Strays: list(plan.Strays), Problems: list(plan.Problems), Notices: list(plan.Notices),
	}
	if facts := plan.Facts.Cluster; facts != nil {
		if last, found := facts.Applied.Last(); found {
			s.LastApplied = &last
		}
	}
	for _, h := range plan.Hosts {
		state := plan.Facts.State(h.HostFacts)
		s.Healthy = s.Healthy && (h.Reset || state.Works() && len(h.Installed.Troubles) == 0)
		s.Hosts = append(s.Hosts, hostStatus{
			Host: h.Label(), Name: h.Name(), Role: h.Role, Address: h.Installed.Address, Version: h.Installed.Version,
			State: state, Troubles: list(h.Installed.Troubles), Warnings: list(h.Installed.Warnings), Drift: list(h.Changes),
		})
	}
	return s
}

func (s clusterStatus) print(out io.Writer, format string) error {
	switch format {
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(s)
	case "yaml":
		data, err := yaml.Marshal(s)
		if err == nil {
			_, err = out.Write(data)
		}
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "HOST\tROLE\tADDRESS\tVERSION\tSTATE\tDRIFT")
	for _, h := range s.Hosts {
		address, drift := "-", "none"
		if h.Address.IsValid() {
			address = h.Address.String()
		}
		if len(h.Drift) > 0 {
			drift = "yes"
		} else if h.State == rollout.Unreachable || h.State == rollout.Foreign {
			drift = "-"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", h.Host, h.Role, address, cmp.Or(h.Version, "-"), h.State, drift)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	s.printDetails(out)
	return nil
}

func (s clusterStatus) printDetails(out io.Writer) {
	for _, h := range s.Hosts {
		if len(h.Troubles)+len(h.Warnings) > 0 {
			fmt.Fprintf(out, "\n%s reports:\n", h.Host)
		}
		for _, trouble := range h.Troubles {
			fmt.Fprintln(out, "  "+trouble)
		}
		for _, warning := range h.Warnings {
			fmt.Fprintln(out, "  warning: "+warning)
		}
		if len(h.Drift) > 0 {
			fmt.Fprintf(out, "\nOn %s, apply would:\n", h.Host)
			printChanges(out, h.Drift)
		}
	}
	if len(s.Drift) > 0 {
		fmt.Fprintln(out, "\nIn the cluster, apply would:")
		printChanges(out, s.Drift)
	}
	if len(s.Problems) > 0 {
		fmt.Fprintln(out, "\nApply would refuse to run:")
	}
	for _, problem := range s.Problems {
		fmt.Fprintln(out, "  - "+problem.String())
	}
	fmt.Fprintln(out)
	for _, notice := range s.Notices {
		fmt.Fprintln(out, noticeLine(notice.Host, notice.Message))
	}
	if s.LastApplied != nil {
		fmt.Fprintf(out, "The file was last changed by %s, at %s.\n", s.LastApplied.By, s.LastApplied.At.Local().Format("2006-01-02 15:04"))
	}
	if s.InSync {
		fmt.Fprintf(out, "%s is as declared.\n", s.Name)
	}
}
