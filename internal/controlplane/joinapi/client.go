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
	client := http.Client{
		Timeout:   20 * time.Second,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true},
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(t.Server, "/")+path, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	request.Header.Set("Authorization", "Bearer "+t.Bearer)
	response, err := client.Do(request)
	if err != nil {
		return result, t.ExplainDial(err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxBody))
	if err != nil {
		return result, err
	}
	switch text := bytes.TrimSpace(answer); {
	case response.StatusCode == http.StatusOK:
		return result, json.Unmarshal(answer, &result)
	case response.StatusCode == http.StatusUnauthorized:
		return result, supervise.Permanent(t.Refused())
	case response.StatusCode >= http.StatusInternalServerError:
		return result, fmt.Errorf("%s cannot take this controller in yet: %s", t.Server, text)
	default:
		return result, supervise.Permanent(fmt.Errorf("%s refuses this controller: %s", t.Server, text))
	}
}
