package nodeapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

// Client asks one controller.
type Client struct {
	// Address is the host:port of its tunnel.
	Address string
	TLS     *tls.Config

	kept *http.Transport
}

func (c Client) transport() *http.Transport {
	const silence = 10 * time.Second
	return cmp.Or(c.kept, &http.Transport{
		TLSClientConfig: c.TLS, DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSHandshakeTimeout: silence, ResponseHeaderTimeout: silence,
	})
}

// OnOneConnection returns a client whose requests all reach the same controller, even behind a balancer.
func (c Client) OnOneConnection() (_ Client, hangUp func()) {
	c.kept = c.transport()
	c.kept.DisableKeepAlives, c.kept.MaxConnsPerHost = false, 1
	return c, c.kept.CloseIdleConnections
}

// ErrNoOffer says that the controller has no backup for this node.
var ErrNoOffer = errors.New("no backup is on offer")

// do returns the body of a good answer.
func (c Client) do(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+c.Address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.transport().RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", c.Address, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	answer, _ := read(response.Body, nil)
	switch response.StatusCode {
	case http.StatusForbidden:
		return nil, Refusal{string(bytes.TrimSpace(answer))}
	case http.StatusNotFound, http.StatusGone:
		return nil, ErrNoOffer
	}
	return nil, fmt.Errorf("%s says: %s", c.Address, bytes.TrimSpace(answer))
}

func read(body io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, maxBody))
}

// Renew trades a certificate request in PEM form for a certificate.
func (c Client) Renew(ctx context.Context, request []byte) ([]byte, error) {
	return read(c.do(ctx, http.MethodPost, renewPath, request))
}

// Offer returns the backup that this node should have.
func (c Client) Offer(ctx context.Context) (offer Offer, err error) {
	answer, err := read(c.do(ctx, http.MethodGet, backupsPath, nil))
	if err == nil {
		err = json.Unmarshal(answer, &offer)
	}
	return offer, err
}

// Fetch opens a backup. Its reader ends in an error unless the content is as offered.
func (c Client) Fetch(ctx context.Context, offer Offer) (io.ReadCloser, error) {
	body, err := c.do(ctx, http.MethodGet, backupsPath+url.PathEscape(offer.Name), nil)
	if err != nil {
		return nil, err
	}
	return &checked{ReadCloser: body, offer: offer, sum: sha256.New()}, nil
}

type checked struct {
	io.ReadCloser
	offer Offer
	sum   hash.Hash
	size  int64
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.sum.Write(p[:n])
	if c.size += int64(n); c.size > c.offer.Size || errors.Is(err, io.EOF) && hex.EncodeToString(c.sum.Sum(nil)) != c.offer.SHA256 {
		return n, errors.New("the backup does not match its checksum")
	}
	return n, err
}

// Kept tells the controller that this node has stored the backup.
func (c Client) Kept(ctx context.Context, offer Offer) error {
	_, err := read(c.do(ctx, http.MethodPut, backupsPath+url.PathEscape(offer.Name), nil))
	return err
}
