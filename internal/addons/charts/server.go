package charts

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/bounded"
)

// server is a repository that is ready to be asked.
type server struct {
	Repository
	// home is the only scheme and host that is given the credentials.
	home   *url.URL
	client *http.Client
}

func (s Source) connect() (server, error) {
	address := s.Chart
	if s.Form() == v1beta1.ChartInRepository {
		if address = s.Repository.URL; address == "" {
			return server{}, errors.New("its repository has no url")
		}
	}
	home, err := parseURL(address)
	if err != nil {
		return server{}, err
	}
	if own, err := parseURL(s.Repository.URL); err == nil && own.Host != home.Host && s.Repository.Username+s.Repository.Password != "" {
		return server{}, fmt.Errorf("it is on %s, but its repository's credentials are for %s; correct the chart's address or the repository's url", home.Host, own.Host)
	}
	trust, err := s.Repository.tlsConfig()
	if err != nil {
		return server{}, err
	}
	client := &http.Client{Timeout: 5 * time.Minute, CheckRedirect: redirect, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: 30 * time.Second,
		// Some servers call a .tgz gzip-encoded, and it would arrive unpacked.
		DisableCompression: true,
	}}
	return server{Repository: s.Repository, home: home, client: client}, nil
}

// redirect keeps credentials with the server that was asked. Go passes them on to other ports, to subdomains
// and from https to http, and tells any server the former address with its query.
func redirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) >= 10 {
		return errors.New("there are too many redirects")
	}
	from, to := earlier[0].URL, next.URL
	if to.Host != from.Host || to.Scheme != from.Scheme && to.Scheme != "https" {
		next.Header.Del("Authorization")
	}
	next.Header.Del("Referer")
	return nil
}

func (r Repository) tlsConfig() (*tls.Config, error) {
	ca, caErr := inlineOrFile(r.CA, r.CAFile)
	cert, certErr := inlineOrFile(r.Cert, r.CertFile)
	key, keyErr := inlineOrFile(r.Key, r.KeyFile)
	if err := cmp.Or(caErr, certErr, keyErr); err != nil {
		return nil, fmt.Errorf("read the repository's certificates: %w", err)
	}
	config := &tls.Config{InsecureSkipVerify: r.Insecure}
	if len(ca) > 0 || r.CAFile != "" {
		// The host's authorities stay, as a repository may keep its archives on a public server.
		if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, errors.New("the repository's CA holds no PEM certificate")
		}
	}
	if len(cert) > 0 || len(key) > 0 {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("the repository's client certificate and key are not a pair: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func inlineOrFile(inline []byte, file string) ([]byte, error) {
	if len(inline) > 0 || file == "" {
		return inline, nil
	}
	return os.ReadFile(file)
}

func (s server) fromAddress(ctx context.Context, address, version string) ([]byte, error) {
	if v1beta1.FormOfChart(address) == v1beta1.ChartInRegistry {
		return s.fromRegistry(ctx, address, version)
	}
	return s.get(ctx, address, archiveLimit)
}

func (s server) get(ctx context.Context, address string, limit bounded.Limit) ([]byte, error) {
	u, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	if u.Scheme == s.home.Scheme && u.Host == s.home.Host && s.Username+s.Password != "" {
		request.SetBasicAuth(s.Username, s.Password)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, explain(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, refusal(address, response.StatusCode)
	}
	content, err := limit.Read("it", response.Body)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Public(address), err)
	}
	return content, nil
}

func refusal(address string, status int) error {
	advice := ""
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		advice = "; check the repository's username and password"
	}
	return fmt.Errorf("%s answers %d %s%s", Public(address), status, http.StatusText(status), advice)
}

// explain adds the fix to a failed request, and takes out what its address may hold of credentials.
func explain(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("%s: %w", Public(failed.URL), failed.Err)
	}
	if errors.As(err, &x509.UnknownAuthorityError{}) {
		return fmt.Errorf("%w; give the repository a caFile", err)
	}
	return err
}
