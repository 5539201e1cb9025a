// Package fleetcmd holds `atoll fleet`.
package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/host/layout"
)

// manager says how to reach the fleet's own cluster.
type manager struct{ kubeconfig, dataDir, namespace string }

// New returns the command.
func New() *cobra.Command {
	m := &manager{}
	cmd := &cobra.Command{
		Use: "fleet", Short: "Look at the clusters that a controller with --enable-fleet keeps", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&m.kubeconfig, "kubeconfig", "", "the manager's kubeconfig (default KUBECONFIG, else that of this controller)")
	flags.StringVar(&m.dataDir, "data-dir", "", "this controller's data directory (default "+layout.DefaultDataDir+")")
	flags.StringVarP(&m.namespace, "namespace", "n", "", "the deployments' namespace (default all)")
	cmd.AddCommand(newStatus(m), newKubeconfig(m), newCheck(m))
	return cmd
}

func (m *manager) config() (*rest.Config, error) {
	if m.kubeconfig != "" || m.dataDir == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath = m.kubeconfig
		return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	}
	paths, err := layout.New(m.dataDir, "", "")
	if err != nil {
		return nil, err
	}
	return admin.RESTConfig(paths)
}

// deployments returns those of a name, or without one all.
func (m *manager) deployments(ctx context.Context, names []string) (client.Client, []*kcm.ClusterDeployment, error) {
	config, err := m.config()
	if err != nil {
		return nil, nil, err
	}
	api, err := client.New(config, client.Options{Scheme: objects.Scheme()})
	if err != nil {
		return nil, nil, err
	}
	all, err := objects.List[kcm.ClusterDeployment](ctx, api, client.InNamespace(m.namespace))
	if meta.IsNoMatchError(err) {
		return nil, nil, errors.New("this cluster manages no fleet; start a controller with --enable-fleet")
	} else if err != nil || len(names) == 0 {
		return api, all, admin.Explain(err)
	}
	if all = slices.DeleteFunc(all, func(d *kcm.ClusterDeployment) bool { return d.Name != names[0] }); len(all) == 0 {
		err = fmt.Errorf("there is no ClusterDeployment %s; `atoll fleet status` lists them", names[0])
	}
	return api, all, err
}

func newKubeconfig(m *manager) *cobra.Command {
	return &cobra.Command{
		Use: "kubeconfig NAME", Short: "Print the administrator's kubeconfig of a cluster", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			api, found, err := m.deployments(cmd.Context(), args)
			if err != nil {
				return err
			} else if len(found) > 1 {
				return fmt.Errorf("the namespaces %s and %s both have a %s; choose one with -n", found[0].Namespace, found[1].Namespace, args[0])
			}
			var secret corev1.Secret
			if err := api.Get(cmd.Context(), objects.KubeconfigOf(client.ObjectKeyFromObject(found[0])), &secret); apierrors.IsNotFound(err) {
				return fmt.Errorf("%s has none yet: %s", args[0], summary(found[0]))
			} else if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(secret.Data[objects.KubeconfigKey])
			return err
		},
	}
}
