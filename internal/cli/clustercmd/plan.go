package clustercmd

import (
	"fmt"
	"io"
	"strings"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout"
)

// printPlan writes each host's changes as a diff, and then the order of the steps.
func printPlan(out io.Writer, plan *rollout.Plan, cluster *v1beta1.Cluster) {
	for _, h := range plan.Hosts {
		heading := fmt.Sprintf("%s (%s)", h.Label(), h.Role)
		if len(h.Changes) == 0 {
			heading += ": no change"
		} else if h.AddressReason != "" && h.Address != h.Installed.Address {
			heading += fmt.Sprintf(" gets the address %s, as %s", h.Address, h.AddressReason)
		}
		fmt.Fprintln(out, heading)
		printChanges(out, h.Changes)
		printHooks(out, "  ", h.HookLines)
	}
	if len(plan.Changes) > 0 {
		fmt.Fprintln(out, "the cluster")
		printChanges(out, plan.Changes)
	}
	if plan.Changed() {
		fmt.Fprintln(out, "\nIn this order:")
		for i, stage := range plan.Stages {
			fmt.Fprintf(out, "%3d. %s%s\n", i+1, stage.Step, stageHosts(stage))
		}
	}
	if plan.Blind {
		fmt.Fprintln(out, "\nThe API does not answer, so changes to Nodes and to the datastore's members show only once it does.")
	}
	fmt.Fprintf(out, "\n%s Nothing was changed.\n", tolerance(cluster))
}

func printHooks(out io.Writer, indent string, hooks []string) {
	for _, hook := range hooks {
		fmt.Fprintln(out, indent+"hook "+strings.ReplaceAll(strings.TrimSpace(hook), "\n", "\n    "+indent))
	}
}

func printChanges(out io.Writer, changes []rollout.Change) {
	for _, change := range changes {
		fmt.Fprintln(out, "  "+change.Summary)
		for _, line := range change.Lines {
			fmt.Fprintln(out, "    "+line)
		}
	}
}

func stageHosts(stage rollout.Stage) string {
	var names []string
	for _, h := range stage.Hosts {
		names = append(names, h.Label())
	}
	switch {
	case len(names) == 0:
		return ""
	case stage.AtOnce > 0 && stage.AtOnce < len(names):
		return fmt.Sprintf(", %d at a time: %s", stage.AtOnce, strings.Join(names, ", "))
	}
	return ": " + strings.Join(names, ", ")
}

func tolerance(cluster *v1beta1.Cluster) string {
	switch n := cluster.Tolerates(); n {
	case 0:
		return "The layout tolerates no failed controller."
	case 1:
		return "The layout tolerates 1 failed controller."
	default:
		return fmt.Sprintf("The layout tolerates %d failed controllers.", n)
	}
}
