package supervise

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
)

// DialProbe passes when address takes a connection.
func DialProbe(network, address string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// HTTPProbe passes when url answers 200. tlsConfig may be nil for plain HTTP.
func HTTPProbe(url string, tlsConfig *tls.Config) func(context.Context) error {
	return ClientProbe(&http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}}, url)
}

// KeptProbe is HTTPProbe for one that is repeated: it keeps its connection, which spares both sides a handshake.
func KeptProbe(url string, tlsConfig *tls.Config) func(context.Context) error {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig, IdleConnTimeout: 2 * healthyProbeInterval}}
	probe := ClientProbe(client, url)
	var passed atomic.Bool
	return func(ctx context.Context) error {
		err := probe(ctx)
		// The connection may have outlived its certificate.
		if passed.Swap(err == nil) && err != nil && ctx.Err() == nil {
			client.CloseIdleConnections()
			err = probe(ctx)
			passed.Store(err == nil)
		}
		if err != nil {
			client.CloseIdleConnections()
		}
		return err
	}
}

// ClientProbe is HTTPProbe with a client that may keep its connections.
func ClientProbe(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxLine))
		if response.StatusCode == http.StatusOK {
			return nil
		}
		return fmt.Errorf("%s answers %s%s", url, response.Status, failedChecks(string(body)))
	}
}

// failedChecks picks the failures from a Kubernetes health report.
func failedChecks(report string) string {
	var failed []string
	for line := range strings.Lines(report) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			name, _, _ := strings.Cut(strings.TrimSpace(check), " ")
			failed = append(failed, name)
		}
	}
	if len(failed) == 0 {
		return ""
	}
	return "; failed checks: " + strings.Join(failed, ", ")
}
