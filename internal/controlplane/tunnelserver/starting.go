package tunnelserver

import (
	"context"
	"errors"
	"net"

	"google.golang.org/grpc"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
)

// RefuseAll fails each of the API server's dials at once, until ctx ends. It has closed listener when it returns.
func RefuseAll(ctx context.Context, listener net.Listener) {
	front := grpc.NewServer()
	client.RegisterProxyServiceServer(front, refusingService{})
	defer front.Stop()
	defer context.AfterFunc(ctx, front.Stop)()
	_ = front.Serve(listener)
}

type refusingService struct {
	client.UnimplementedProxyServiceServer
}

func (refusingService) Proxy(stream client.ProxyService_ProxyServer) error {
	packet, err := stream.Recv()
	if err != nil {
		return err
	}
	return refuse(stream, packet.GetDialRequest(), errors.New("this controller's tunnel is still starting"))
}
