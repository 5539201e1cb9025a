// Package metricsserver is metrics-server.
package metricsserver

import (
	"context"
	"errors"
	"maps"
	"net"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kubernetes/pkg/generated/openapi"
	konnectivity "sigs.k8s.io/apiserver-network-proxy/konnectivity-client/pkg/client"
	"sigs.k8s.io/metrics-server/cmd/metrics-server/app/options"
	"sigs.k8s.io/metrics-server/pkg/api"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/upstream/command"
)

// Run returns the exit code. It takes one more flag than upstream's, --kubelet-tunnel.
func Run(args []string) int {
	var tunnel string
	o := options.NewOptions()
	cmd := &cobra.Command{Use: component.MetricsServer, RunE: func(*cobra.Command, []string) error { return serveMetrics(o, tunnel) }}
	for _, flags := range o.Flags().FlagSets {
		cmd.Flags().AddFlagSet(flags)
	}
	cmd.Flags().StringVar(&tunnel, "kubelet-tunnel", "", "The konnectivity socket through which kubelets are reached.")
	return command.Run(cmd, args)
}

func serveMetrics(o *options.Options, tunnel string) error {
	stop := genericapiserver.SetupSignalHandler()
	if err := errors.Join(o.Validate()...); err != nil {
		return err
	}
	config, err := o.ServerConfig()
	if err != nil {
		return err
	}
	serving, namer := config.Apiserver, openapinamer.NewDefinitionNamer(api.Scheme)
	v2, v3 := genericapiserver.DefaultOpenAPIConfig(metricsDefinitions, namer), genericapiserver.DefaultOpenAPIV3Config(metricsDefinitions, namer)
	v2.Info, v3.Info = serving.OpenAPIConfig.Info, serving.OpenAPIV3Config.Info
	serving.OpenAPIConfig, serving.OpenAPIV3Config, serving.EnableProfiling = v2, v3, false
	if tunnel != "" {
		config.Kubelet.Client.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			return dialThrough(ctx, tunnel, network, address)
		}
	}
	server, err := config.Complete()
	if err != nil {
		return err
	}
	return server.RunUntil(stop)
}

// metricsDefinitions stands in for metrics-server's own, which go by names that this Kubernetes no longer looks for.
func metricsDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	definitions := openapi.GetOpenAPIDefinitions(ref)
	maps.DeleteFunc(definitions, func(name string, _ common.OpenAPIDefinition) bool {
		return !strings.HasPrefix(name, "io.k8s.metrics.") && !strings.HasPrefix(name, "io.k8s.apimachinery.")
	})
	// The map itself would keep the room of all the others.
	return maps.Collect(maps.All(definitions))
}

func dialThrough(ctx context.Context, socket, network, address string) (net.Conn, error) {
	// The connection outlives the request that dials it.
	lifetime, end := context.WithCancel(context.Background())
	tunnel, err := konnectivity.CreateSingleUseGrpcTunnelWithContext(ctx, lifetime, "unix:"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		end()
		return nil, err
	}
	go func() {
		<-tunnel.Done()
		end()
	}()
	return tunnel.DialContext(ctx, network, address)
}
