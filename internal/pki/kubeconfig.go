package pki

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig is a kubeconfig with one cluster, user and context.
type Kubeconfig struct {
	ClusterName, UserName, ContextName string

	Cluster api.Cluster
	User    api.AuthInfo
}

// Encode returns the YAML form.
func (k Kubeconfig) Encode() ([]byte, error) {
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{k.ClusterName: &k.Cluster},
		AuthInfos:      map[string]*api.AuthInfo{k.UserName: &k.User},
		Contexts:       map[string]*api.Context{k.ContextName: {Cluster: k.ClusterName, AuthInfo: k.UserName}},
		CurrentContext: k.ContextName,
	})
}

// Client is a credential on disk and the API server that it is for.
type Client struct {
	Server string
	CAFile string
	Pair   Pair
}

// Kubeconfig refers to the files, so that its reader picks up a renewed certificate.
func (c Client) Kubeconfig() Kubeconfig {
	return Kubeconfig{
		ClusterName: "local", UserName: "user", ContextName: "Default",
		Cluster: api.Cluster{Server: c.Server, CertificateAuthority: c.CAFile},
		User:    api.AuthInfo{ClientCertificate: c.Pair.Cert, ClientKey: c.Pair.Key},
	}
}

// EmbeddedKubeconfig holds the certificates and the key, so that it can be copied elsewhere.
func (c Client) EmbeddedKubeconfig() (Kubeconfig, error) {
	k := c.Kubeconfig()
	if err := api.FlattenContent(&k.Cluster.CertificateAuthority, &k.Cluster.CertificateAuthorityData, ""); err != nil {
		return k, err
	}
	if err := api.FlattenContent(&k.User.ClientCertificate, &k.User.ClientCertificateData, ""); err != nil {
		return k, err
	}
	return k, api.FlattenContent(&k.User.ClientKey, &k.User.ClientKeyData, "")
}

// REST returns the configuration of a client inside the daemon.
func (c Client) REST() *rest.Config {
	config := Direct(c.Server)
	config.TLSClientConfig = rest.TLSClientConfig{CAFile: c.CAFile, CertFile: c.Pair.Cert, KeyFile: c.Pair.Key}
	return config
}

// Direct returns a client configuration without credentials that ignores the
// environment's HTTP proxy, which is there for image pulls.
func Direct(server string) *rest.Config {
	return &rest.Config{
		Host:      server,
		UserAgent: "atoll",
		QPS:       50,
		Burst:     100,
		Proxy:     func(*http.Request) (*url.URL, error) { return nil, nil },
	}
}

// ReadPool trusts the certificates in a PEM file.
func ReadPool(path string) (*x509.CertPool, error) {
	data, err := Read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return pool, nil
}

// ClientTLS presents the pair, read anew for each connection, to servers that roots vouch for.
func (p Pair) ClientTLS(roots *x509.CertPool) *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS12,
		RootCAs:              roots,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return p.load() },
	}
}

// ServerTLS serves the pair, read anew for each connection.
func (p Pair) ServerTLS() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.load() },
	}
}

func (p Pair) load() (*tls.Certificate, error) {
	cert, err := tls.LoadX509KeyPair(p.Cert, p.Key)
	return &cert, err
}
