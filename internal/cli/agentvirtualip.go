package cli

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/virtualip"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/supervise"
)

func newAgentVirtualIP() *cobra.Command {
	return &cobra.Command{
		Use: "virtual-ip CONFIG KUBECONFIG", Short: "Hold the virtual IPs of a k0s.yaml in turn, for the API of another distribution", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := os.ReadFile(args[0])
			if err != nil {
				return err
			}
			config, _, err := v1beta1.Parse(args[0], text)
			if err != nil {
				return err
			}
			host, err := netip.ParseAddr(config.Spec.API.Address)
			if err != nil {
				return errors.New("spec.api.address must be this host's")
			}
			signalled, stop := untilSignalled(cmd.Context())
			defer stop()
			ctx, fail := context.WithCancelCause(signalled)
			defer fail(nil)
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			g := supervise.NewGroup(log, health.NewTracker(log), nil, fail)
			defer g.Stop()
			for _, instance := range config.Spec.Network.ControlPlaneLoadBalancing.Instances() {
				virtualip.Holder{Instance: instance, Host: host, Serves: servesBy(args[1])}.Start(g)
			}
			if <-ctx.Done(); signalled.Err() != nil {
				return nil
			}
			return context.Cause(ctx)
		},
	}
}

// servesBy reads the file again after each failure, as it comes late and is renewed.
func servesBy(kubeconfig string) func(context.Context) error {
	var api *kube.Client
	return func(ctx context.Context) error {
		if api == nil {
			config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
			if err != nil {
				return err
			}
			if api, err = kube.ForConfig(config); err != nil {
				return err
			}
		}
		err := api.Ping(ctx)
		if err != nil {
			api = nil
		}
		return err
	}
}
