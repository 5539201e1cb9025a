package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1beta1 "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/addons/metricsserver"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/controlplane/tunnelserver"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) writeEgressConfig() error {
	data, err := yaml.Marshal(apiserverv1beta1.EgressSelectorConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1beta1.SchemeGroupVersion.String(), Kind: "EgressSelectorConfiguration"},
		EgressSelections: []apiserverv1beta1.EgressSelection{{
			Name: "cluster",
			Connection: apiserverv1beta1.Connection{
				ProxyProtocol: apiserverv1beta1.ProtocolGRPC,
				Transport:     &apiserverv1beta1.Transport{UDS: &apiserverv1beta1.UDSTransport{UDSName: p.Paths.TunnelSocket()}},
			},
		}},
	})
	if err != nil {
		return err
	}
	return durable.WriteFile(p.Paths.EgressConfig(), data, 0o644)
}

// refuseTunnels answers an API server that is starting. It would wait five seconds for each aggregated API, and be ready no sooner.
func (p *Plane) refuseTunnels(ctx context.Context, g *supervise.Group) error {
	if !p.tunnels() {
		return nil
	}
	listener, err := listenFor(ctx, p.users.apiServer, p.Paths.TunnelSocket())
	if err != nil {
		return fmt.Errorf("open the tunnel's socket: %w", err)
	}
	g.Go(func(ctx context.Context) { tunnelserver.RefuseAll(ctx, listener) })
	return nil
}

func (p *Plane) startTunnel(ctx context.Context, g *supervise.Group, nodes directory) error {
	if !p.tunnels() {
		return nil
	}
	apiServer, err := listenFor(ctx, p.users.apiServer, p.Paths.TunnelSocket())
	if err != nil {
		return fmt.Errorf("open the tunnel's socket: %w", err)
	}
	agents, err := p.tunnelPort().Listen(ctx)
	if err != nil {
		return errors.Join(err, apiServer.Close())
	}
	tlsConfig := p.pki.Pair("k0s-api").ServerTLS()
	tlsConfig.ClientCAs = p.authorities.Cluster.Pool()
	server := tunnelserver.New(p.Name(), nodes)
	server.Local = metricsserver.Address
	g.Serve(server.Beside, p.nodeAPI(g.Log, nodes).Handler())
	g.Go(func(ctx context.Context) {
		if err := server.Serve(ctx, agents, apiServer, tlsConfig); err != nil {
			g.Fail(err)
		}
	})
	g.Loop(supervise.Loop{Name: component.Konnectivity, Needs: []string{component.APIServer}, Every: 5 * time.Second, Run: func(context.Context) error {
		var missing []string
		for _, node := range nodes.nodes.List() {
			if !server.Connected(node.Name) {
				missing = append(missing, node.Name)
			}
		}
		if slices.Sort(missing); len(missing) > 0 {
			return fmt.Errorf("there is no tunnel from %s, so logs, exec and webhooks fail there; such a node is down, or cannot reach %s",
				strings.Join(missing, ", "), p.tunnelAddress())
		}
		return nil
	}})
	return p.tunnelForMetrics(ctx, g, server, nodes)
}

// tunnelForMetrics leads metrics-server to the nodes' own addresses, and nowhere else.
func (p *Plane) tunnelForMetrics(ctx context.Context, g *supervise.Group, server *tunnelserver.Server, nodes directory) error {
	if p.Disabled.Has(component.MetricsServer) {
		return nil
	}
	listener, err := listenFor(ctx, p.users.metrics, p.kubeletsSocket())
	if err != nil {
		return fmt.Errorf("open the tunnel's socket for metrics-server: %w", err)
	}
	isNode := func(addr netip.Addr) bool {
		return slices.ContainsFunc(nodes.pins().Pins, func(pin identity.Pin) bool { return pin.Address == addr })
	}
	g.Go(func(ctx context.Context) {
		if err := server.ServeRestricted(ctx, listener, isNode); err != nil {
			g.Fail(err)
		}
	})
	return nil
}

// listenFor opens a socket that leads into every node, so it is one program's alone.
func listenFor(ctx context.Context, owner account.Account, socket string) (net.Listener, error) {
	if err := durable.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(owner.Own(socket), owner.Own(filepath.Dir(socket))); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
