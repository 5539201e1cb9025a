// Package tunnelagent keeps one connection of upstream's konnectivity agent open to each controller.
package tunnelagent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/apiserver-network-proxy/pkg/agent"
	"sigs.k8s.io/apiserver-network-proxy/proto/header"

	"atoll.dev/atoll/internal/profile"
)

// Upstream's default for the packets that may queue for one connection.
const queueLength = 150

// The system would try a silent address ever more seldom, and gRPC's pings are slow to find that a controller was replaced.
var dialer = net.Dialer{
	Timeout:         3 * time.Second,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5},
}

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
	// controllers is how many stand behind the address.
	controllers atomic.Int32
	// met holds their IDs. Only upstream's one dialling goroutine uses it.
	met []string
	// Upstream only logs why a connection failed.
	lastError atomic.Pointer[string]
}

// New returns agents that present tlsConfig's certificate.
func New(node string, tlsConfig *tls.Config) *Agents {
	return &Agents{node: node, tls: tlsConfig, running: map[string]*tunnel{}}
}

// Set opens a tunnel to each of servers, and closes all others. An address
// that is listed several times is a balancer with as many controllers behind it.
func (a *Agents) Set(servers []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for server, t := range a.running {
		if !slices.Contains(servers, server) {
			close(t.stop)
			delete(a.running, server)
		}
	}
	counts := map[string]int32{}
	for _, server := range servers {
		counts[server]++
	}
	for server, count := range counts {
		if a.running[server] == nil {
			a.running[server] = a.open(server)
		}
		a.running[server].controllers.Store(count)
	}
}

// Count tells upstream's agent how many different servers to look for.
func (t *tunnel) Count() int { return max(1, int(t.controllers.Load())) }

func (a *Agents) open(server string) *tunnel {
	t := &tunnel{stop: make(chan struct{})}
	config := agent.ClientSetConfig{
		Address: server, AgentID: a.node, XfrChannelSize: queueLength,
		SyncInterval: 500 * time.Millisecond, SyncIntervalCap: 3 * time.Second, ProbeInterval: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithTransportCredentials(credentials.NewTLS(a.tls)),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}),
			grpc.WithNoProxy(),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return dialer.DialContext(ctx, "tcp", address)
			}),
			grpc.WithStreamInterceptor(t.dial),
		},
	}
	t.clients = config.NewAgentClientSet(nil, t.stop)
	t.clients.SetServerCounter(t)
	t.clients.Serve()
	return t
}

// dial stands between upstream's agent and each new connection.
func (t *tunnel) dial(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	t.met = slices.DeleteFunc(t.met, func(id string) bool { return !t.clients.HasID(id) })
	for _, id := range t.met {
		ctx = metadata.AppendToOutgoingContext(ctx, profile.TunnelsHeader, id)
	}
	stream, err := open(ctx, desc, conn, method, opts...)
	if err == nil {
		headers, _ := stream.Header()
		t.met = append(t.met, headers.Get(header.ServerID)...)
		// A refusal comes without headers, and its reason only on reading.
		if headers == nil {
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
		missing := t.Count() - t.clients.HealthyClientsCount()
		if missing <= 0 {
			continue
		}
		who := "the controller at " + server
		if t.Count() > 1 {
			who = fmt.Sprintf("%d of the %d controllers behind %s", missing, t.Count(), server)
		}
		reason := "no answer yet"
		if last := t.lastError.Load(); last != nil {
			reason = *last
		}
		problems = append(problems, fmt.Errorf("there is no tunnel to %s, so logs, exec and webhooks from there fail for this node: %s", who, reason))
	}
	return errors.Join(problems...)
}
