// Package tunnelserver carries the API server's calls into the cluster over connections that
// the nodes have opened. It embeds upstream's konnectivity server, one instance per node, and
// takes nothing that an agent says of itself: its certificate decides whom it serves.
package tunnelserver

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/pkg/server"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
)

// Directory knows the cluster's nodes.
type Directory interface {
	// Admits reports whether the node has joined with this key.
	Admits(node, keyFingerprint string) bool
	// Owner returns the node that has this address, or a pod with it.
	Owner(addr netip.Addr) (node string, ok bool)
	// Exists reports whether the Node is in the cluster.
	Exists(node string) bool
}

// Server joins the API server's dials to the nodes' agents.
type Server struct {
	// Beside must be served too, or closed.
	Beside *Beside
	// Local, if set before Serve, is an address that the controller dials itself and not through a node.
	Local netip.AddrPort

	id        string
	directory Directory

	mu     sync.Mutex
	agents map[string]*connection
}

type connection struct {
	proxy *server.ProxyServer
	// replaced is closed when the node has connected again.
	replaced chan struct{}
}

// New returns a server. id names this controller to the agents.
func New(id string, directory Directory) *Server {
	return &Server{Beside: newBeside(), id: id, directory: directory, agents: map[string]*connection{}}
}

// Connected reports whether a node's agent is connected.
func (s *Server) Connected(node string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.agents[node] != nil
}

// Serve accepts agents on one listener and the API server on the other, until ctx ends.
// tlsConfig must hold the server's certificate and the cluster's CA as ClientCAs.
func (s *Server) Serve(ctx context.Context, agents, apiServer net.Listener, tlsConfig *tls.Config) error {
	back := grpc.NewServer(
		grpc.Creds(newSplitting(tlsConfig, s.Beside)),
		// Finds nodes that lost power, and keeps NAT mappings alive.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 15 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	agent.RegisterAgentServiceServer(back, agentService{server: s})
	front := grpc.NewServer()
	client.RegisterProxyServiceServer(front, proxyService{server: s})

	failed := make(chan error, 2)
	go func() { failed <- back.Serve(agents) }()
	go func() { failed <- front.Serve(apiServer) }()
	defer back.Stop()
	defer front.Stop()
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return errors.Join(errors.New("the tunnel stopped listening"), err)
	}
}
