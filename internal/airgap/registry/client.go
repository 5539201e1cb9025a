// Package registry reads from container registries.
package registry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"atoll.dev/atoll/internal/version"
)

// Insecurity says how little is asked of a registry's connection.
type Insecurity string

// The levels.
const (
	Secure        Insecurity = "no"
	SkipTLSVerify Insecurity = "skip-tls-verify"
	PlainHTTP     Insecurity = "plain-http"
)

// Options say how registries are reached.
type Options struct {
	Insecure Insecurity
	// AuthFiles are in Docker's format, and the first that knows a registry counts. Without any, Docker's and Podman's own are used.
	AuthFiles []string
	// CAFiles add authorities to the machine's.
	CAFiles []string
	// Concurrency is how many images or layers are fetched at once.
	Concurrency int
}

// Client reads from any registry. It is safe for concurrent use.
type Client struct {
	Options
	// CAs holds the CAFiles as PEM.
	CAs    []byte
	logins logins
	puller *remote.Puller
}

// New reads the files that the options name.
func New(o Options) (*Client, error) {
	if o.Insecure != Secure && o.Insecure != SkipTLSVerify && o.Insecure != PlainHTTP {
		return nil, fmt.Errorf("--insecure-registries is %q; give %s, %s or %s", o.Insecure, Secure, SkipTLSVerify, PlainHTTP)
	}
	if o.Concurrency < 1 {
		return nil, errors.New("--concurrency must be at least 1")
	}
	c := &Client{Options: o}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, file := range o.CAFiles {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--ca-file: %s holds no certificate; give a PEM file", file)
		}
		c.CAs = append(append(c.CAs, pem...), '\n')
	}
	if c.logins, err = readLogins(o.AuthFiles); err != nil {
		return nil, err
	}
	var connections http.RoundTripper = &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, InsecureSkipVerify: o.Insecure == SkipTLSVerify},
		TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: time.Minute, IdleConnTimeout: time.Minute, DisableCompression: true,
	}
	if o.Insecure != PlainHTTP {
		connections = onlyTLS{connections}
	}
	c.puller, err = remote.NewPuller(remote.WithTransport(connections), remote.WithAuthFromKeychain(c.logins),
		remote.WithJobs(o.Concurrency), remote.WithUserAgent("atoll/"+version.Atoll()))
	return c, err
}

var errNoTLS = errors.New("plain HTTP is not allowed")

// onlyTLS undoes the library's fallback to plain HTTP for private addresses, which would send passwords in the clear.
type onlyTLS struct{ http.RoundTripper }

func (t onlyTLS) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errNoTLS
	}
	return t.RoundTripper.RoundTrip(request)
}

// Repository is where an image was found.
type Repository struct {
	client *Client
	name   name.Repository
}

// Resolve finds an image in exactly the place that its full name says.
func (c *Client) Resolve(ctx context.Context, image reference.Named) (r Repository, top ocispec.Descriptor, content []byte, err error) {
	var options []name.Option
	if c.Insecure == PlainHTTP {
		options = append(options, name.Insecure)
	}
	ref, err := name.ParseReference(image.String(), options...)
	if err != nil {
		return r, top, nil, err
	}
	found, err := c.puller.Get(ctx, ref)
	if err != nil {
		return r, top, nil, explain(err)
	}
	mediaType, _, _ := strings.Cut(string(found.MediaType), ";")
	top = ocispec.Descriptor{MediaType: mediaType, Digest: digest.Digest(found.Digest.String()), Size: found.Size}
	return Repository{c, ref.Context()}, top, found.Manifest, nil
}

// Manifest returns an index or a manifest, which the library has checked against its digest.
func (r Repository) Manifest(ctx context.Context, part digest.Digest) ([]byte, error) {
	found, err := r.client.puller.Get(ctx, r.name.Digest(part.String()))
	if err != nil {
		return nil, explain(err)
	}
	return found.Manifest, nil
}

// Copy writes a config or a layer, and fails unless it has the digest and the size that it should.
func (r Repository) Copy(ctx context.Context, to io.Writer, part ocispec.Descriptor) error {
	layer, err := r.client.puller.Layer(ctx, r.name.Digest(part.Digest.String()))
	if err != nil {
		return explain(err)
	}
	content, err := layer.Compressed()
	if err != nil {
		return explain(err)
	}
	defer content.Close()
	verifier := part.Digest.Verifier()
	if _, err := io.CopyN(io.MultiWriter(to, verifier), content, part.Size); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	if !verifier.Verified() {
		return errors.New("what the registry sent does not have this digest; push the image again")
	}
	return nil
}

// ErrNotFound means that a registry works, and lacks what was asked for.
var ErrNotFound = errors.New("the registry does not have it; check the name and the tag")

func explain(err error) error {
	refusal, _ := errors.AsType[*transport.Error](err)
	switch text := err.Error(); {
	case refusal != nil && refusal.StatusCode == http.StatusNotFound:
		return ErrNotFound
	case refusal != nil && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return fmt.Errorf("the registry answers %s; check the name, and the login in --registries-config", http.StatusText(refusal.StatusCode))
	case strings.Contains(text, "server gave HTTP response to HTTPS client"):
		return errors.New("the registry has no TLS; to use it all the same, give --insecure-registries plain-http")
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return errors.New("the registry's certificate is from an unknown authority; name that with --ca-file")
	}
	return err
}
