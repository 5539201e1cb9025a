package joinapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
)

// Keys fetches the cluster's keys. Errors that waiting cannot cure are marked permanent.
func Keys(ctx context.Context, t token.Token) (KeysResponse, error) {
	return call[KeysResponse](ctx, t, http.MethodGet, keysPath, nil)
}

// AddMember asks for a seat in etcd. Errors that waiting cannot cure are marked permanent.
func AddMember(ctx context.Context, t token.Token, name, peerURL string) (MemberResponse, error) {
	body, err := json.Marshal(memberRequest{Node: name, PeerAddress: peerURL})
	if err != nil {
		return MemberResponse{}, err
	}
	return call[MemberResponse](ctx, t, http.MethodPost, membersPath, body)
}

func call[T KeysResponse | MemberResponse](ctx context.Context, t token.Token, method, path string, body []byte) (result T, err error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(t.CA)
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(t.Server, "/")+path, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	request.Header.Set("Authorization", "Bearer "+t.Bearer)
	switch status, answer, err := exchange(request, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}); {
	case err != nil:
		return result, t.ExplainDial(err)
	case status == http.StatusOK:
		return result, json.Unmarshal(answer, &result)
	case status == http.StatusUnauthorized:
		return result, supervise.Permanent(t.Refused())
	case status >= http.StatusInternalServerError:
		return result, fmt.Errorf("%s cannot take this controller in yet: %s", t.Server, answer)
	default:
		return result, supervise.Permanent(fmt.Errorf("%s refuses this controller: %s", t.Server, answer))
	}
}

func exchange(request *http.Request, tlsConfig *tls.Config) (status int, answer []byte, err error) {
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxBody))
	return response.StatusCode, bytes.TrimSpace(answer), err
}
