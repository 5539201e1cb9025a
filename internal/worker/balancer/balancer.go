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
	// The next server is tried as well when one has not answered within this time.
	headStart = 500 * time.Millisecond
	// Await tries for longer than client-go waits for a handshake.
	defaultPatience = 15 * time.Second
	redialEvery     = 250 * time.Millisecond
)

// Balancer passes TCP connections on. It never sees inside TLS.
type Balancer struct {
	dialer   net.Dialer
	patience time.Duration

	mu       sync.Mutex
	servers  []string
	fallback string
	failedAt map[string]time.Time
	open     map[*conn]struct{}
}

// New returns a balancer that falls back on the server of the join token when no other answers.
func New(fallback string) *Balancer {
	return &Balancer{
		fallback: fallback,
		failedAt: map[string]time.Time{},
		open:     map[*conn]struct{}{},
		patience: defaultPatience,
		dialer:   net.Dialer{Timeout: dialTimeout},
	}
}

// Set replaces the list of host:port pairs. Open connections stay.
func (b *Balancer) Set(servers []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Equal(b.servers, servers) {
		return
	}
	b.servers = slices.Clone(servers)
	for c := range b.open {
		c.tune(b.hasOtherThan(c.server))
	}
}

// Repoint makes server the fallback and servers the list, and closes the connections to all others.
func (b *Balancer) Repoint(server string, servers []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fallback, b.servers = server, slices.Clone(servers)
	for c := range b.open {
		if !b.knows(c.server) {
			_ = c.Conn.Close()
		}
	}
}

func (b *Balancer) knows(server string) bool {
	return server == b.fallback || slices.Contains(b.servers, server)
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
	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes, decided := make(chan outcome), make(chan struct{})
	defer close(decided)
	servers, problems := b.order(), []error{errors.New("no controller answers")}
	for begun := 0; len(problems) <= len(servers); {
		var next <-chan time.Time
		if begun < len(servers) {
			go func(server string) {
				c, err := b.dial(ctx, server)
				select {
				case outcomes <- outcome{c, err}:
				case <-decided:
					if err == nil {
						_ = c.Close()
					}
				}
			}(servers[begun])
			begun, next = begun+1, time.After(headStart)
		}
		select {
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			problems = append(problems, o.err)
		case <-next:
			b.blame(servers[begun-1])
		}
	}
	return nil, errors.Join(problems...)
}

func (b *Balancer) blame(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt[server] = time.Now()
}

func (b *Balancer) dial(ctx context.Context, server string) (net.Conn, error) {
	raw, err := b.dialer.DialContext(ctx, "tcp", server)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		if ctx.Err() == nil {
			b.failedAt[server] = time.Now()
		}
		return nil, err
	}
	if !b.knows(server) {
		return nil, errors.Join(errors.New(server+" is no controller any more"), raw.Close())
	}
	c := &conn{Conn: raw, balancer: b, server: server}
	c.tune(b.hasOtherThan(server))
	delete(b.failedAt, server)
	b.open[c] = struct{}{}
	return c, nil
}

// Await is Dial that keeps trying for a while, and ends in a timeout. A watch that fails at once backs off for up to
// a minute, and the node would lag that far behind a controller's return. One that times out is opened again at once.
func (b *Balancer) Await(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, b.patience)
	defer cancel()
	for {
		if c, err := b.Dial(ctx); err == nil {
			return c, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(redialEvery):
		}
	}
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
	server, err := b.Await(ctx)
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
