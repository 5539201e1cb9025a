package clock

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A slower answer would blur the drift.
const askLimit = 3 * time.Second

// Ask reads the time of the API servers that answer, out of some host:port pairs. It sends no credentials: a refusal has a date too.
func Ask(ctx context.Context, roots *x509.CertPool, servers []string) []Peer {
	peers := make([]Peer, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { peers[i], _ = ask(ctx, roots, server) })
	}
	asking.Wait()
	return slices.DeleteFunc(peers, func(p Peer) bool { return p.Server == "" })
}

func ask(ctx context.Context, roots *x509.CertPool, server string) (Peer, error) {
	client := http.Client{Timeout: askLimit, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // The usual check goes by the very clock that is in doubt.
		VerifyConnection:   func(state tls.ConnectionState) error { return verifyAtAnyTime(state.PeerCertificates, roots) },
	}}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server+"/version", nil)
	if err != nil {
		return Peer{}, err
	}
	response, err := client.Do(request)
	if err != nil {
		return Peer{}, err
	}
	defer func() { _ = response.Body.Close() }()
	theirs, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return Peer{}, err
	}
	// The date is cut to whole seconds.
	return Peer{Server: server, Ahead: time.Since(theirs.Add(time.Second / 2)), Certificate: response.TLS.PeerCertificates[0]}, nil
}

func verifyAtAnyTime(chain []*x509.Certificate, roots *x509.CertPool) (err error) {
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	for _, at := range []time.Time{chain[0].NotBefore, chain[0].NotAfter, time.Now()} {
		if _, err = chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, CurrentTime: at, DNSName: "kubernetes.default.svc"}); err == nil {
			return nil
		}
	}
	return err
}
