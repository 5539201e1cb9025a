package kube

import (
	"errors"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"atoll.dev/atoll/internal/pki"
)

// ServerName is in every API server's certificate, whatever its addresses.
const ServerName = "kubernetes"

// Credentials returns the certificates and the key of a kubeconfig that a host has printed. The rest is
// left out: a kubeconfig can name programs to run and files to read, and a host has no say over this machine.
func Credentials(file *api.Config) (api.Cluster, api.AuthInfo, error) {
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || file.AuthInfos[current.AuthInfo] == nil {
		return api.Cluster{}, api.AuthInfo{}, errors.New("the controller's kubeconfig has no current context")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	return api.Cluster{Server: cluster.Server, CertificateAuthorityData: cluster.CertificateAuthorityData},
		api.AuthInfo{ClientCertificateData: user.ClientCertificateData, ClientKeyData: user.ClientKeyData}, nil
}

// Naming is how a kubeconfig is fitted to its reader.
type Naming struct {
	Cluster, User string
	// Server replaces the controller's own idea of its URL, unless it is empty.
	Server string
}

// Rename rewrites a controller's kubeconfig.
func Rename(kubeconfig []byte, n Naming) ([]byte, error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	cluster, user, err := Credentials(file)
	if err != nil {
		return nil, err
	}
	if n.Server != "" && n.Server != cluster.Server {
		// The certificate need not name the address by which this reader happens to come.
		cluster.Server, cluster.TLSServerName = n.Server, ServerName
	}
	return pki.Kubeconfig{ClusterName: n.Cluster, ContextName: n.Cluster, UserName: n.User, Cluster: cluster, User: user}.Encode()
}

// PlainConfig reaches the API at a kubeconfig's address, and takes no more from it than Credentials does.
func PlainConfig(kubeconfig []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	cluster, user, err := Credentials(file)
	return &rest.Config{
		Host: cluster.Server, UserAgent: fieldManager, QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{ServerName: ServerName, CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData},
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
	}, err
}
