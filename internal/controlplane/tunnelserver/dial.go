package tunnelserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/pkg/server"
)

type proxyService struct {
	client.UnimplementedProxyServiceServer
	server *Server
	// allowed is nil for the API server, which may dial anything.
	allowed func(netip.Addr) bool
}

// Proxy carries one connection of the API server's. Its first packet names the destination.
func (p proxyService) Proxy(stream client.ProxyService_ProxyServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	dial := first.GetDialRequest()
	if dial == nil {
		return status.Error(codes.InvalidArgument, "a stream must begin with a dial request")
	}
	target, err := netip.ParseAddrPort(dial.GetAddress())
	switch {
	case p.allowed != nil && (err != nil || !p.allowed(target.Addr())):
		return refuse(stream, dial, fmt.Errorf("%s is not the address that a node joined with", dial.GetAddress()))
	case err == nil && target == p.server.Local:
		return serveLocally(stream, dial)
	}
	proxy, err := p.server.route(dial.GetAddress())
	if err != nil {
		return refuse(stream, dial, err)
	}
	return proxy.Proxy(&replayStream{stream, first})
}

func refuse(stream client.ProxyService_ProxyServer, dial *client.DialRequest, why error) error {
	return stream.Send(&client.Packet{
		Type:    client.PacketType_DIAL_RSP,
		Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: dial.GetRandom(), Error: why.Error()}},
	})
}

// route sends what belongs to a node through that node alone. Any node will do for the
// rest, such as the pods of a network plugin that hands out addresses by itself.
func (s *Server) route(destination string) (*server.ProxyServer, error) {
	var owner string
	if target, err := netip.ParseAddrPort(destination); err == nil {
		owner, _ = s.directory.Owner(target.Addr())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if owner != "" {
		if c := s.agents[owner]; c != nil {
			return c.proxy, nil
		}
		return nil, fmt.Errorf("the node %s has no tunnel to the controller %s; `atoll status` on that node says why", owner, s.id)
	}
	var candidates []*server.ProxyServer
	for node, c := range s.agents {
		if s.directory.Exists(node) {
			candidates = append(candidates, c.proxy)
		}
	}
	if len(candidates) == 0 {
		return nil, errors.New("no node has a tunnel to the controller " + s.id)
	}
	return candidates[rand.IntN(len(candidates))], nil
}

type replayStream struct {
	client.ProxyService_ProxyServer
	first *client.Packet
}

func (s *replayStream) Recv() (*client.Packet, error) {
	if first := s.first; first != nil {
		s.first = nil
		return first, nil
	}
	return s.ProxyService_ProxyServer.Recv()
}
