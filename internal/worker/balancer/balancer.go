// Package balancer gives a node's programs one local address for the API, whichever controllers are up.
package balancer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	dialTimeout = 2 * time.Second
	// A server that failed is tried last for this long.
	penalty = 30 * time.Second
)

// Balancer passes TCP connections on. It never sees inside TLS.
type Balancer struct {
	dialer net.Dialer

	mu       sync.Mutex
	servers  []string
	fallback string
	failedAt map[string]time.Time
}

// New returns a balancer that falls back on the server of the join token when no other answers.
func New(fallback string) *Balancer {
	return &Balancer{
		fallback: fallback,
		failedAt: map[string]time.Time{},
		dialer: net.Dialer{
			Timeout:         dialTimeout,
			KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3},
		},
	}
}

// Set replaces the list of host:port pairs. Open connections stay.
func (b *Balancer) Set(servers []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.servers = slices.Clone(servers)
}

// order returns the servers at random, those that failed lately last.
func (b *Balancer) order() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	servers := slices.Clone(b.servers)
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	if b.fallback != "" && !slices.Contains(servers, b.fallback) {
		servers = append(servers, b.fallback)
	}
	rank := func(server string) int {
		if time.Since(b.failedAt[server]) < penalty {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(servers, func(x, y string) int { return cmp.Compare(rank(x), rank(y)) })
	return servers
}

// Dial connects to the first server that answers.
func (b *Balancer) Dial(ctx context.Context) (net.Conn, error) {
	problems := []error{errors.New("no controller answers")}
	for _, server := range b.order() {
		conn, err := b.dialer.DialContext(ctx, "tcp", server)
		b.mu.Lock()
		if err == nil {
			delete(b.failedAt, server)
		} else if ctx.Err() == nil {
			b.failedAt[server] = time.Now()
		}
		b.mu.Unlock()
		if err == nil {
			return conn, nil
		}
		problems = append(problems, err)
	}
	return nil, errors.Join(problems...)
}

// Serve passes on the connections of listener until ctx ends, then closes them all.
func (b *Balancer) Serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// Out of file descriptors, most likely; that passes.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		connections.Go(func() { b.relay(ctx, client) })
	}
}

func (b *Balancer) relay(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := b.Dial(ctx)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	// TLS has no use for half a connection, so the first side to end ends both.
	ended := make(chan struct{}, 2)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		ended <- struct{}{}
	}
	go pass(server, client)
	go pass(client, server)
	select {
	case <-ended:
	case <-ctx.Done():
	}
}
