package tunnelserver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
)

// A server that is starting gets this long. The API server's check of an aggregated API gives up after five seconds.
const localPatience = 4 * time.Second

// ServeRestricted lets a lesser client than the API server dial the addresses that allowed takes, until ctx ends.
func (s *Server) ServeRestricted(ctx context.Context, listener net.Listener, allowed func(netip.Addr) bool) error {
	front := grpc.NewServer()
	client.RegisterProxyServiceServer(front, proxyService{server: s, allowed: allowed})
	defer front.Stop()
	defer context.AfterFunc(ctx, front.Stop)()
	if err := front.Serve(listener); ctx.Err() == nil {
		return errors.Join(errors.New("the tunnel stopped listening"), err)
	}
	return nil
}

// serveLocally does for one connection what an agent would.
func serveLocally(stream client.ProxyService_ProxyServer, dial *client.DialRequest) error {
	conn, err := dialPatiently(stream.Context(), dial.GetAddress())
	if err != nil {
		return refuse(stream, dial, err)
	}
	defer conn.Close()
	const id = 1
	if err := stream.Send(&client.Packet{
		Type:    client.PacketType_DIAL_RSP,
		Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: dial.GetRandom(), ConnectID: id}},
	}); err != nil {
		return err
	}
	go func() {
		defer conn.Close()
		for {
			packet, err := stream.Recv()
			if err != nil || packet.GetType() != client.PacketType_DATA {
				return
			}
			if _, err := conn.Write(packet.GetData().GetData()); err != nil {
				return
			}
		}
	}()
	// Send has encoded a packet when it returns.
	for buffer := make([]byte, 16<<10); ; {
		n, err := conn.Read(buffer)
		if n > 0 {
			err = stream.Send(&client.Packet{Type: client.PacketType_DATA, Payload: &client.Packet_Data{Data: &client.Data{ConnectID: id, Data: buffer[:n]}}})
		}
		if err != nil {
			return stream.Send(&client.Packet{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: id}}})
		}
	}
}

func dialPatiently(ctx context.Context, address string) (net.Conn, error) {
	for deadline := time.Now().Add(localPatience); ; time.Sleep(50 * time.Millisecond) {
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			return conn, err
		}
	}
}
