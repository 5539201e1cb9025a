package fleetcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox"
	"atoll.dev/atoll/internal/fleet/objects"
)

func newCheck(m *manager) *cobra.Command {
	return &cobra.Command{
		Use: "check [NAME]", Short: "Test the token's privileges and the VM template of a deployment, also of one with dryRun", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			api, deployments, err := m.deployments(cmd.Context(), args)
			if err != nil {
				return err
			} else if len(deployments) == 0 {
				return errors.New("there is no ClusterDeployment; apply one with dryRun: true, and check that")
			}
			var faults int
			for _, d := range deployments {
				fmt.Fprintf(cmd.OutOrStdout(), "%s/%s\n", d.Namespace, d.Name)
				var lines []string
				for _, f := range examine(cmd.Context(), api, d) {
					line := fmt.Sprintf("  ok      %s", f.Subject)
					if f.Fault != nil {
						line, f.Note = fmt.Sprintf("  FAILED  %s", f.Subject), objects.Line(f.Fault)
					}
					if f.Note != "" {
						line += ": " + f.Note
					}
					if !slices.Contains(lines, line) {
						if lines = append(lines, line); f.Fault != nil {
							faults++
						}
						fmt.Fprintln(cmd.OutOrStdout(), line)
					}
				}
			}
			if faults > 0 {
				return fmt.Errorf("%d of the checks have failed", faults)
			}
			return nil
		},
	}
}

// examine goes by the makes that the manager has rendered.
func examine(ctx context.Context, api client.Client, d *kcm.ClusterDeployment) (findings []proxmox.Finding) {
	if len(d.Status.Makes) == 0 || d.Status.ObservedGeneration != d.Generation {
		return []proxmox.Finding{{Subject: "the declaration", Fault: errors.New(cmp.Or(summary(d), "it has no machines"))}}
	}
	for _, made := range slices.DeleteFunc(slices.Clone(d.Status.Makes), func(made v1alpha1.Make) bool { return made.Provider != proxmox.Name }) {
		secret, err := objects.Identity(ctx, api, d.Namespace, made.Identity)
		if err != nil {
			return []proxmox.Finding{{Subject: "the credential", Fault: err}}
		}
		findings = append(findings, proxmox.Examine(ctx, secret, made)...)
	}
	return append([]proxmox.Finding{{Subject: "the declaration"}}, findings...)
}
