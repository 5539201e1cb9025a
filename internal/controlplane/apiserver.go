package controlplane

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/leader"
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) startAPIServer(g *supervise.Group) (*supervise.Process, error) {
	if p.tunnels() {
		if err := p.writeEgressConfig(); err != nil {
			return nil, err
		}
	}
	return g.Start(supervise.Program{
		Name: component.APIServer, Args: p.apiServerArgs(), RemoteArgs: p.fromObject, Env: supervise.NoProxy(component.APIServer), User: p.users.apiServer,
		Needs: []string{component.Etcd, component.Kine, component.Disk, component.Clock},
		Probe: supervise.KeptProbe(p.LocalURL()+"/readyz?verbose", p.adminTLS()),
		// This also fails when its certificate towards itself ends, after three years.
		Alive:       p.probeAPI("/livez?verbose&exclude=etcd"),
		StopTimeout: cmp.Or(p.APIServerStopTimeout, 20*time.Second),
		// Without its datastore it would hold its clients, which have other controllers to go to.
		Stranded: p.removed,
	}), nil
}

func (p *Plane) probeAPI(path string) func(context.Context) error {
	return supervise.HTTPProbe(p.LocalURL()+path, p.adminTLS())
}

func (p *Plane) adminTLS() *tls.Config {
	return p.pki.Pair("admin").ClientTLS(p.authorities.Cluster.Pool())
}

// Serves fails unless this controller's API server is ready, and its etcd is not waiting to be replaced.
func (p *Plane) Serves(ctx context.Context) error {
	if note, noted := p.etcd().Resyncing(); noted && !note.SetAside {
		return errors.New("this controller's etcd is damaged")
	}
	return p.probeAPI("/readyz")(ctx)
}

func (p *Plane) apiServerArgs() []string {
	api, ca := p.spec.API, p.pki.CA().Cert
	server, kubeletClient, proxyClient := p.pki.Pair("server"), p.pki.Pair("apiserver-kubelet-client"), p.pki.Pair(frontProxyClient)
	flags := cmdline.Flags{
		"v":                        p.LogLevels.For(component.APIServer),
		"advertise-address":        api.Address,
		"bind-address":             cmp.Or(p.bindHost(), "0.0.0.0"),
		"secure-port":              strconv.Itoa(api.Port),
		"service-cluster-ip-range": cmdline.List(p.spec.Network.ServicePrefixes()),
		"allow-privileged":         "true",
		"profiling":                "false",
		// Without this, open watches hold a stopping server for a minute.
		"shutdown-watch-termination-grace-period": "2s",

		"tls-cert-file": server.Cert, "tls-private-key-file": server.Key, "tls-min-version": "VersionTLS12",

		"client-ca-file":              ca,
		"anonymous-auth":              "false",
		"enable-bootstrap-token-auth": "true",
		"enable-admission-plugins":    "NodeRestriction",
		"encryption-provider-config":  p.pki.EncryptionConfig(),

		"service-account-issuer":           "https://kubernetes.default.svc",
		"service-account-jwks-uri":         "https://kubernetes.default.svc/openid/v1/jwks",
		"api-audiences":                    "https://kubernetes.default.svc",
		"service-account-key-file":         p.pki.ServiceAccountPublicKey(),
		"service-account-signing-key-file": p.pki.ServiceAccountKey(),

		"kubelet-certificate-authority": ca,
		"kubelet-client-certificate":    kubeletClient.Cert, "kubelet-client-key": kubeletClient.Key,
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",

		"requestheader-client-ca-file":       p.pki.FrontProxyCA().Cert,
		"requestheader-allowed-names":        frontProxyClient,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"proxy-client-cert-file":             proxyClient.Cert, "proxy-client-key-file": proxyClient.Key,
		// Webhooks are called at a pod's address, so that the tunnel can pick that pod's node.
		"enable-aggregator-routing": "true",
	}
	flags.SetFeatureGates(p.spec.FeatureGates.For(v1beta1.ComponentAPIServer))
	p.addStorageFlags(flags)
	if p.tunnels() {
		flags["egress-selector-config-file"] = p.Paths.EgressConfig()
	}
	if leader.WritesEndpoints(p.spec, p.Disabled) {
		flags["endpoint-reconciler-type"] = "none"
	} else if p.alone() {
		// The default would write a lease every ten seconds, to tell itself that it is there.
		flags["endpoint-reconciler-type"] = "master-count"
	}
	if CanRevoke(api) {
		flags["authorization-config"] = p.Paths.AuthorizationConfig()
	} else if _, ownFile := userValue(api.Args, "authorization-config"); !ownFile {
		flags["authorization-mode"] = "Node,RBAC"
	}
	// The API server refuses the flag together with the file that replaces it.
	if file, ok := userValue(api.Args, "authentication-config"); ok && configuresAnonymous(file) {
		delete(flags, "anonymous-auth")
	}
	// Nor does it take a plugin that is both enabled and disabled.
	if disabled, _ := userValue(api.Args, "disable-admission-plugins"); strings.Contains(disabled, "NodeRestriction") {
		delete(flags, "enable-admission-plugins")
	}
	return flags.Args(api.ExtraArgs, api.RawArgs...)
}

func (p *Plane) addStorageFlags(flags cmdline.Flags) {
	switch external := p.spec.Storage.Etcd.ExternalCluster; {
	case p.spec.Storage.Type == v1beta1.StorageKine:
		flags["etcd-servers"] = p.kine().URL()
	case external != nil:
		flags["etcd-servers"], flags["etcd-prefix"] = strings.Join(external.Endpoints, ","), external.EtcdPrefix
		if external.CAFile != "" {
			flags["etcd-cafile"], flags["etcd-certfile"], flags["etcd-keyfile"] = external.CAFile, external.ClientCertFile, external.ClientKeyFile
		}
	default:
		client := p.pki.Pair("apiserver-etcd-client")
		flags["etcd-servers"] = datastore.EtcdURL
		flags["etcd-cafile"], flags["etcd-certfile"], flags["etcd-keyfile"] = p.pki.EtcdCA().Cert, client.Cert, client.Key
	}
}

// userValue returns what the config sets a component's flag to.
func userValue(args v1beta1.Args, flag string) (string, bool) {
	return cmdline.Value(cmdline.Flags{}.Args(args.ExtraArgs, args.RawArgs...), flag)
}

func configuresAnonymous(authenticationConfig string) bool {
	var config apiserverv1.AuthenticationConfiguration
	data, err := os.ReadFile(authenticationConfig)
	return err == nil && yaml.Unmarshal(data, &config) == nil && config.Anonymous != nil
}
