package tunnelserver

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc/credentials"
)

// Beside takes the connections to the tunnel's port that do not ask for HTTP/2, and so are no agent's.
type Beside struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func newBeside() *Beside {
	b := &Beside{conns: make(chan net.Conn), closed: make(chan struct{})}
	b.close = sync.OnceFunc(func() { close(b.closed) })
	return b
}

// Accept returns one that has finished its TLS handshake. A client's certificate is optional there.
func (b *Beside) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

// Close is part of net.Listener.
func (b *Beside) Close() error {
	b.close()
	return nil
}

// Addr is part of net.Listener.
func (*Beside) Addr() net.Addr { return &net.TCPAddr{} }

// splitting is gRPC's TLS, but for the connections that it hands to beside.
type splitting struct {
	credentials.TransportCredentials
	config *tls.Config
	beside *Beside
}

func newSplitting(config *tls.Config, beside *Beside) splitting {
	agents, others := config.Clone(), config.Clone()
	agents.ClientAuth, agents.NextProtos = tls.RequireAndVerifyClientCert, []string{"h2"}
	others.ClientAuth = tls.VerifyClientCertIfGiven
	return splitting{credentials.NewTLS(agents), &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if slices.Contains(hello.SupportedProtos, "h2") {
				return agents, nil
			}
			return others, nil
		},
	}, beside}
}

func (s splitting) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn := tls.Server(raw, s.config)
	// gRPC has set a deadline.
	if err := conn.HandshakeContext(context.Background()); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	if state := conn.ConnectionState(); state.NegotiatedProtocol == "h2" {
		return conn, credentials.TLSInfo{State: state, CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
	}
	select {
	case s.beside.conns <- conn:
	case <-s.beside.closed:
		_ = conn.Close()
	}
	return nil, nil, credentials.ErrConnDispatched
}
