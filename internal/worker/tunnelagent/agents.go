// Package tunnelagent keeps one connection of upstream's konnectivity agent open to each controller.
package tunnelagent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/pkg/agent"
)

// Upstream's default for the packets that may queue for one connection.
const queueLength = 150

// Agents is a node's side of the tunnels. It is safe for concurrent use.
type Agents struct {
	node string
	tls  *tls.Config

	mu      sync.Mutex
	running map[string]*tunnel
}

type tunnel struct {
	clients *agent.ClientSet
	stop    chan struct{}
	// Upstream only logs why a connection failed.
	lastError atomic.Pointer[string]
}

// New returns agents that present tlsConfig's certificate.
func New(node string, tlsConfig *tls.Config) *Agents {
	return &Agents{node: node, tls: tlsConfig, running: map[string]*tunnel{}}
}

// Set opens a tunnel to each of servers, and closes all others.
func (a *Agents) Set(servers []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for server, t := range a.running {
		if !slices.Contains(servers, server) {
			close(t.stop)
			delete(a.running, server)
		}
	}
	for _, server := range servers {
		if a.running[server] == nil {
			a.running[server] = a.open(server)
		}
	}
}

type oneServer struct{}

func (oneServer) Count() int { return 1 }

func (a *Agents) open(server string) *tunnel {
	t := &tunnel{stop: make(chan struct{})}
	config := agent.ClientSetConfig{
		Address: server, AgentID: a.node, XfrChannelSize: queueLength,
		SyncInterval: 500 * time.Millisecond, SyncIntervalCap: 5 * time.Second, ProbeInterval: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithTransportCredentials(credentials.NewTLS(a.tls)),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}),
			grpc.WithNoProxy(),
			grpc.WithStreamInterceptor(t.noteFailure),
		},
	}
	t.clients = config.NewAgentClientSet(nil, t.stop)
	t.clients.SetServerCounter(oneServer{})
	t.clients.Serve()
	return t
}

func (t *tunnel) noteFailure(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, opts...)
	if err == nil {
		// A refusal comes without headers, and its reason only on reading.
		if headers, _ := stream.Header(); headers == nil {
			err = stream.RecvMsg(nil)
		}
	}
	reason := "the connection was lost"
	if err != nil {
		reason = status.Convert(err).Message()
	}
	t.lastError.Store(&reason)
	return stream, err
}

// Check names each controller that there is no tunnel to.
func (a *Agents) Check() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var problems []error
	for _, server := range slices.Sorted(maps.Keys(a.running)) {
		t := a.running[server]
		if t.clients.HealthyClientsCount() > 0 {
			continue
		}
		reason := "no answer yet"
		if last := t.lastError.Load(); last != nil {
			reason = *last
		}
		problems = append(problems, fmt.Errorf("there is no tunnel to the controller at %s, so logs, exec and webhooks through it fail for this node: %s", server, reason))
	}
	return errors.Join(problems...)
}
