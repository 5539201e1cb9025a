package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
)

// builtIn is the transport through our own SSH client. It has one connection, and more only while sshd allows that one no further session.
type builtIn struct {
	dialer *Dialer
	hop    *hop
	first  *link

	opening turns
	mu      sync.Mutex
	links   []*sessionLink
}

type sessionLink struct {
	*link
	sessions atomic.Int32
	limit    int32
}

// defaultMaxSessions is sshd's.
const defaultMaxSessions = 10

func (d *Dialer) dialBuiltIn(ctx context.Context, target *SSH) (transport, error) {
	to, err := d.route(ctx, target, "root", nil, 0)
	if err != nil {
		return nil, err
	}
	l, err := d.connect(ctx, to)
	if err != nil {
		return nil, err
	}
	return &builtIn{dialer: d, hop: to, first: l, links: []*sessionLink{{link: l, limit: defaultMaxSessions}}}, nil
}

func (b *builtIn) start(ctx context.Context, line string) (*process, error) {
	s, l, err := b.newSession(ctx)
	if err != nil {
		return nil, err
	}
	// These fail only after Start.
	stdin, _ := s.StdinPipe()
	stdout, _ := s.StdoutPipe()
	stderr, _ := s.StderrPipe()
	p := &process{
		stdin: stdin, stdout: stdout, stderr: stderr,
		wait: func() (int, error) {
			err := s.Wait()
			var exit *ssh.ExitError
			if errors.As(err, &exit) {
				return exit.ExitStatus(), nil
			}
			return 0, l.explain(err)
		},
		drop: sync.OnceFunc(func() {
			l.sessions.Add(-1)
			// On a connection that is stuck, even this blocks.
			go func() { _ = s.Close() }()
		}),
	}
	if _, err := abandonable(ctx, func() (*process, error) { return p, l.explain(s.Start(line)) }, func(*process) {}); err != nil {
		p.drop()
		return nil, err
	}
	return p, nil
}

func (b *builtIn) newSession(ctx context.Context) (*ssh.Session, *sessionLink, error) {
	release, err := b.opening.take(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	for i, fresh := 0, false; ; i++ {
		if i == len(b.links) {
			if err := b.addLink(ctx); err != nil {
				return nil, nil, err
			}
			fresh = true
		}
		l := b.links[i]
		inUse := l.sessions.Load()
		if inUse >= l.limit {
			continue
		}
		s, err := abandonable(ctx, l.client.NewSession, func(s *ssh.Session) { _ = s.Close() })
		var refusal *ssh.OpenChannelError
		switch {
		case err == nil:
			l.sessions.Add(1)
			return s, l, nil
		case ctx.Err() != nil:
			return nil, nil, context.Cause(ctx)
		case !errors.As(err, &refusal):
			return nil, nil, l.explain(err)
		case fresh:
			return nil, nil, fmt.Errorf("sshd on %s allows no session: %w", b.hop, err)
		}
		l.limit = max(1, inUse)
	}
}

func (b *builtIn) addLink(ctx context.Context) error {
	l, err := b.dialer.connect(ctx, b.hop)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := context.Cause(b.first.alive); err != nil {
		l.close()
		return err
	}
	b.links = append(b.links, &sessionLink{link: l, limit: defaultMaxSessions})
	return nil
}

func (b *builtIn) dial(ctx context.Context, address string) (net.Conn, error) {
	return b.first.dial(ctx, address)
}

func (b *builtIn) close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.links {
		l.close()
	}
	return nil
}
