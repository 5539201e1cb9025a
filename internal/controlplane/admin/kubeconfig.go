package admin

import (
	"context"
	"time"

	"k8s.io/client-go/tools/clientcmd/api"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/status"
)

// RunningServer returns the API's URL as the running controller has it.
func RunningServer(ctx context.Context, paths layout.Paths) (string, bool) {
	s, err := status.Get(ctx, paths.StatusSocket)
	if err != nil || s.ClusterConfig == nil || s.K0sVars.DataDir != paths.Data {
		return "", false
	}
	return "https://" + controlplane.APIAddress(s.ClusterConfig.Spec.API), true
}

// ConfiguredServer returns the API's URL as a controller with these settings would have it.
func ConfiguredServer(paths layout.Paths, settings v1beta1.API) (string, error) {
	if settings.Address == "" && settings.ExternalAddress == "" {
		choice, err := address.Recall(paths.AddressFile(), address.Hints{})
		if err != nil {
			return "", err
		}
		settings.Address = choice.Addr.String()
	}
	return "https://" + controlplane.APIAddress(settings), nil
}

// Kubeconfig returns the administrator's kubeconfig for use on another machine.
func Kubeconfig(paths layout.Paths, server string) (pki.Kubeconfig, error) {
	if err := checkController(paths); err != nil {
		return pki.Kubeconfig{}, err
	}
	dir := keys.Dir(paths.PKI())
	return pki.Client{Server: server, CAFile: dir.CA().Cert, Pair: dir.Pair("admin")}.EmbeddedKubeconfig()
}

// Person is someone to make a kubeconfig for.
type Person struct {
	Name     string
	Groups   []string
	Lifetime time.Duration
	// Context names the kubeconfig's context and cluster.
	Context string
}

// Kubeconfig signs a certificate for a new key. Neither is kept on the controller.
func (p Person) Kubeconfig(paths layout.Paths, server string) (pki.Kubeconfig, error) {
	k := pki.Kubeconfig{ClusterName: p.Context, ContextName: p.Context, UserName: p.Name}
	if err := checkController(paths); err != nil {
		return k, err
	}
	ca, err := pki.LoadAuthority(keys.Dir(paths.PKI()).CA())
	if err != nil {
		return k, err
	}
	key, err := pki.NewKey()
	if err != nil {
		return k, err
	}
	k.Cluster = api.Cluster{Server: server, CertificateAuthorityData: ca.CertPEM}
	if k.User.ClientCertificateData, err = ca.Sign(pki.Subject{Name: p.Name, Groups: p.Groups}, key.Public(), p.Lifetime); err != nil {
		return k, err
	}
	k.User.ClientKeyData, err = pki.EncodeKey(key)
	return k, err
}
