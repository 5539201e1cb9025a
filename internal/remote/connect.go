package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/internal/remote/sshconfig"
)

// errTurnedAway is what sshd does to some who come while it has too many logins in progress.
var errTurnedAway = errors.New("the server closed the connection before it showed a host key")

// connect logs in to a hop, through those before it.
func (d *Dialer) connect(ctx context.Context, to *hop) (*link, error) {
	var jump *link
	leave := func() {}
	if to.via != nil {
		var err error
		if jump, leave, err = d.joinJumpHost(ctx, to.via); err != nil {
			return nil, err
		}
	}
	l, err := d.logIn(ctx, to, jump)
	if err != nil {
		leave()
		return nil, fmt.Errorf("ssh to %s: %w", to, err)
	}
	context.AfterFunc(l.alive, leave)
	go l.watch(d.heartbeat())
	return l, nil
}

func (d *Dialer) logIn(ctx context.Context, to *hop, jump *link) (*link, error) {
	auth, err := d.newAuthenticator(ctx, to)
	if err != nil {
		return nil, err
	}
	defer auth.close()
	release, err := d.startups.take(ctx, to)
	if err != nil {
		return nil, err
	}
	defer release()
	for turnedAway := 0; ; {
		l, err := attempt(ctx, to, jump, auth)
		switch {
		case err == nil:
			auth.succeeded()
			return l, nil
		case errors.Is(err, errTurnedAway) && turnedAway < 4:
			turnedAway++
			if err := backOff(ctx, 50*time.Millisecond<<turnedAway); err != nil {
				return nil, err
			}
		case !errors.Is(err, errOutOfTries):
			return nil, err
		}
	}
}

// attempt makes one connection. The timeout covers all of it but the time that the user takes to answer.
func attempt(parent context.Context, to *hop, jump *link, auth *authenticator) (*link, error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	timeout := cmp.Or(to.ConnectTimeout, defaultConnectTimeout)
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no answer in %s: check the address, the port and any firewall", timeout)) })
	defer timer.Stop()
	auth.restart(func() (resume func()) {
		timer.Stop()
		return func() { timer.Reset(timeout) }
	})

	algorithms, err := to.trust.Algorithms()
	if err != nil {
		return nil, err
	}
	conn, err := openWire(ctx, to, jump)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	wire := &watchedConn{Conn: conn}
	keep := context.AfterFunc(ctx, func() {
		_ = wire.Close()
		auth.close()
	})
	var trusted ssh.PublicKey
	var distrust error
	client, channels, requests, err := ssh.NewClientConn(wire, to.address(), &ssh.ClientConfig{
		User: to.User, AuthCallback: auth.next, HostKeyAlgorithms: algorithms,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			// Every later key exchange comes here too.
			if trusted == nil || string(trusted.Marshal()) != string(key.Marshal()) {
				trusted, distrust = key, to.trust.Check(key)
			}
			return distrust
		},
	})
	switch {
	case !keep():
		return nil, context.Cause(ctx)
	case err == nil:
		return newLink(to, ssh.NewClient(client, channels, requests), wire), nil
	case distrust != nil:
		return nil, distrust
	case trusted != nil:
		return nil, auth.explain(err)
	}
	if proxy, ok := conn.(*streamConn); ok && within(grace, proxy.ended) && proxy.failure != nil {
		return nil, proxy.failure
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return nil, errTurnedAway
	}
	return nil, err
}

// openWire opens the byte stream to a hop's sshd.
func openWire(ctx context.Context, to *hop, jump *link) (net.Conn, error) {
	switch {
	case jump != nil:
		conn, err := jump.dial(ctx, to.address())
		if err != nil {
			return nil, fmt.Errorf("from the jump host %s: %w", to.via, err)
		}
		return conn, nil
	case to.ProxyCommand != "":
		return startProxy(to)
	}
	conn, err := new(net.Dialer).DialContext(ctx, to.Network, to.address())
	if err != nil {
		return nil, err
	}
	return newPromptConn(conn.(*net.TCPConn))
}

func startProxy(to *hop) (net.Conn, error) {
	p, err := spawn(helper(sshconfig.Shell(), "-c", "exec "+to.ProxyCommand))
	if err != nil {
		return nil, err
	}
	var said tail
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(&said, p.stderr)
	}()
	conn := newStreamConn(to.address(), p.stdout, p.stdin, func() error {
		within(grace, drained)
		if code, _ := p.wait(); code != 0 {
			return withText(fmt.Errorf("ProxyCommand ended with status %d", code), said.String())
		}
		return nil
	})
	conn.release = p.drop
	return conn, nil
}
