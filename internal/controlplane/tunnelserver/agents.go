package tunnelserver

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/pkg/server"
	"sigs.k8s.io/apiserver-network-proxy/pkg/server/proxystrategies"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
	"sigs.k8s.io/apiserver-network-proxy/proto/header"

	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
)

const (
	// Packets that may queue for one stream; upstream's default.
	queueLength = 10
	dialTimeout = 15 * time.Second
)

type agentService struct {
	agent.UnimplementedAgentServiceServer
	server *Server
}

// Connect serves one node's agent until it leaves or connects again.
func (a agentService) Connect(stream agent.AgentService_ConnectServer) error {
	s := a.server
	node, err := s.authenticate(stream.Context())
	if err != nil {
		return err
	}
	// Behind a balancer an agent dials until it has met every controller. That must not cost it this tunnel.
	if slices.Contains(metadata.ValueFromIncomingContext(stream.Context(), profile.TunnelsHeader), s.id) {
		return status.Errorf(codes.AlreadyExists, "the balancer led to %s again", s.id)
	}
	c := &connection{
		proxy: server.NewProxyServer(s.id, []proxystrategies.ProxyStrategy{proxystrategies.ProxyStrategyDefault},
			1, &server.AgentTokenAuthenticationOptions{}, queueLength),
		replaced: make(chan struct{}),
	}
	c.proxy.SetBackendDialTimeout(dialTimeout)
	s.add(node, c)
	defer s.remove(node, c)

	ctx := metadata.NewIncomingContext(stream.Context(), metadata.Pairs(header.AgentID, node))
	done := make(chan error, 1)
	go func() { done <- c.proxy.Connect(agentStream{stream, ctx}) }()
	select {
	case err := <-done:
		return err
	case <-c.replaced:
		return status.Error(codes.Aborted, "the node has opened a newer connection")
	}
}

func (s *Server) authenticate(ctx context.Context) (string, error) {
	var info credentials.TLSInfo
	if p, ok := peer.FromContext(ctx); ok {
		info, _ = p.AuthInfo.(credentials.TLSInfo)
	}
	if len(info.State.VerifiedChains) == 0 {
		return "", status.Error(codes.Unauthenticated, "a node's client certificate is required")
	}
	cert := info.State.VerifiedChains[0][0]
	node, ok := pki.NodeName(cert.Subject)
	if !ok {
		return "", status.Errorf(codes.PermissionDenied, "%s is no node", cert.Subject.CommonName)
	}
	if !s.directory.Admits(node, pki.Fingerprint(cert.PublicKey)) {
		return "", status.Errorf(codes.PermissionDenied, "this is not the key that %s joined with", node)
	}
	return node, nil
}

func (s *Server) add(node string, c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.agents[node]; old != nil {
		close(old.replaced)
	}
	s.agents[node] = c
}

func (s *Server) remove(node string, c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.agents[node] == c {
		delete(s.agents, node)
	}
}

// agentStream shows upstream the identity that we derived, in place of the one declared.
type agentStream struct {
	agent.AgentService_ConnectServer
	ctx context.Context
}

func (s agentStream) Context() context.Context { return s.ctx }

// Recv ends the stream at a packet whose payload is not of its type: upstream
// would dereference nil, and take the controller's daemon with it.
func (s agentStream) Recv() (*client.Packet, error) {
	p, err := s.AgentService_ConnectServer.Recv()
	if err != nil || wellFormed(p) {
		return p, err
	}
	return nil, status.Errorf(codes.InvalidArgument, "malformed %s packet", p.GetType())
}

func wellFormed(p *client.Packet) bool {
	switch p.GetType() {
	case client.PacketType_DIAL_RSP:
		return p.GetDialResponse() != nil
	case client.PacketType_DIAL_CLS:
		return p.GetCloseDial() != nil
	case client.PacketType_DATA:
		return p.GetData() != nil
	case client.PacketType_CLOSE_RSP:
		return p.GetCloseResponse() != nil
	case client.PacketType_DRAIN:
		return true
	default:
		return false
	}
}
