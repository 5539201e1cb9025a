package fleetcmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/objects"
)

// tree is all that `status` shows.
type tree struct {
	deployments []*kcm.ClusterDeployment
	clusters    []*v1alpha1.Cluster
	pools       []*v1alpha1.MachinePool
	machines    []*v1alpha1.Machine
}

func newStatus(m *manager) *cobra.Command {
	return &cobra.Command{
		Use: "status [NAME]", Short: "Show the clusters, their pools and their machines, and what each waits for", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, within := cmd.Context(), client.InNamespace(m.namespace)
			api, deployments, err := m.deployments(ctx, args)
			if err != nil {
				return err
			}
			clusters, clustersErr := objects.List[v1alpha1.Cluster](ctx, api, within)
			pools, poolsErr := objects.List[v1alpha1.MachinePool](ctx, api, within)
			machines, err := objects.List[v1alpha1.Machine](ctx, api, within)
			if err := errors.Join(clustersErr, poolsErr, err); err != nil {
				return err
			}
			return tree{deployments, clusters, pools, machines}.print(cmd.OutOrStdout())
		},
	}
}

func summary(d *kcm.ClusterDeployment) string {
	ready := meta.FindStatusCondition(d.Status.Conditions, kcm.Ready)
	switch {
	case ready == nil || ready.ObservedGeneration != d.Generation && d.DeletionTimestamp == nil:
		return "the manager has not read it yet"
	case ready.Reason == kcm.Succeeded && !d.Spec.DryRun:
		return ""
	}
	return ready.Message
}

func of[T client.Object](all []T, d *kcm.ClusterDeployment) []T {
	return slices.DeleteFunc(slices.Clone(all), func(object T) bool { return objects.ClusterOf(object) != client.ObjectKeyFromObject(d) })
}

func (t tree) print(w io.Writer) error {
	if len(t.deployments) == 0 {
		fmt.Fprintln(w, "There is no ClusterDeployment.")
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	row := func(depth int, cells ...string) {
		for i, cell := range cells {
			// A host has a say in these texts, and must have none over the terminal.
			cells[i] = strings.Join(strings.FieldsFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
		}
		fmt.Fprintln(table, strings.Repeat("  ", depth)+strings.Join(cells, "\t"))
	}
	row(0, "NAME", "READY", "VERSION", "WHERE", "WAITS FOR")
	for _, d := range t.deployments {
		cluster := append(of(t.clusters, d), &v1alpha1.Cluster{})[0]
		row(0, d.Namespace+"/"+d.Name, cluster.Status.Machines, cluster.Status.Version, cluster.Spec.VirtualIP, summary(d))
		machines, pools := of(t.machines, d), of(t.pools, d)
		members := func(depth int, keep func(*v1alpha1.Machine) bool) {
			for _, m := range machines {
				if infra := m.Status.Infrastructure; keep(m) {
					row(depth, m.Name, map[bool]string{true: "yes", false: "no"}[m.Status.Node.Ready], m.Status.Node.Version, infra.Address+" "+infra.Place, m.Waits())
				}
			}
		}
		for _, pool := range pools {
			var waits string
			if old := pool.Status.Replicas - pool.Status.UpToDate; old > 0 {
				waits = fmt.Sprint(old, " to be replaced")
			}
			row(1, pool.Name, fmt.Sprintf("%d/%d", pool.Status.Ready, pool.Spec.Replicas), "", pool.Spec.Provider, waits)
			members(2, func(m *v1alpha1.Machine) bool { return m.Spec.Pool == pool.Name })
		}
		members(1, func(m *v1alpha1.Machine) bool {
			return !slices.ContainsFunc(pools, func(pool *v1alpha1.MachinePool) bool { return pool.Name == m.Spec.Pool })
		})
		for _, s := range d.Status.Services {
			row(1, "service "+s.Name, string(s.State), s.Version, cmp.Or(s.Source, s.Namespace), s.FailureMessage)
		}
		for _, notice := range d.Status.Notices {
			row(1, "notice", "", "", "", notice)
		}
	}
	return table.Flush()
}
