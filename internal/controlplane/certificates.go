package controlplane

import (
	"errors"
	"net/url"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"atoll.dev/atoll/internal/addons/metricsserver"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/pki"
)

const frontProxyClient = "front-proxy-client"

var loopbackHosts = []string{"localhost", "127.0.0.1", "::1"}

// apiHosts lists every name and address by which the API may be called.
func (p *Plane) apiHosts() ([]string, error) {
	network, err := address.Observe()
	if err != nil {
		return nil, err
	}
	api := p.spec.API
	external, _ := api.External()
	tunnel, _ := p.spec.Konnectivity.External()
	hosts := slices.Concat(loopbackHosts, api.SANs, p.spec.Network.ControlPlaneLoadBalancing.Addresses(), []string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + p.spec.Network.ClusterDomain,
		p.spec.Network.APIServiceIP().String(), api.Address, external, tunnel, p.Name(), p.Hostname,
	})
	for _, local := range network.Addresses {
		if local.Usable() && !p.spec.Network.PodPrefix().Contains(local.Prefix.Addr()) {
			hosts = append(hosts, local.Prefix.Addr().String())
		}
	}
	slices.Sort(hosts)
	return slices.DeleteFunc(slices.Compact(hosts), func(host string) bool { return host == "" }), nil
}

type certificate struct {
	name      string
	authority *pki.Authority
	owner     account.Account
	subject   pki.Subject
}

func (p *Plane) certificates() []certificate {
	ca, masters := p.authorities.Cluster, []string{user.SystemPrivilegedGroup}
	list := []certificate{
		{"server", ca, p.users.apiServer, pki.Subject{Name: "kubernetes", Hosts: p.hosts}},
		{"k0s-api", ca, daemonUser, pki.Subject{Name: "k0s-api", Hosts: p.hosts}},
		{"admin", ca, daemonUser, pki.Subject{Name: "kubernetes-admin", Groups: masters}},
		{"apiserver-kubelet-client", ca, p.users.apiServer, pki.Subject{Name: "apiserver-kubelet-client", Groups: masters}},
		{frontProxyClient, p.authorities.FrontProxy, p.users.apiServer, pki.Subject{Name: frontProxyClient}},
		// These two also serve their health and metrics with it.
		{"ccm", ca, p.users.apiServer, pki.Subject{Name: user.KubeControllerManager, Hosts: loopbackHosts, AlsoClient: true}},
		{"scheduler", ca, p.users.scheduler, pki.Subject{Name: user.KubeScheduler, Hosts: loopbackHosts, AlsoClient: true}},
		// With no address in it, this one passes for no kubelet's.
		{component.MetricsServer, ca, p.users.metrics, pki.Subject{Name: metricsserver.User, Hosts: []string{metricsserver.ServerName}, AlsoClient: true}},
	}
	if !p.managesEtcd() {
		return list
	}
	peers := []string{p.spec.Storage.Etcd.PeerAddress}
	if advertised, err := url.Parse(p.etcd().PeerURL()); err == nil && advertised.Hostname() != "" {
		peers = append(peers, advertised.Hostname())
	}
	etcd := p.authorities.Etcd
	return append(list,
		certificate{"apiserver-etcd-client", etcd, p.users.apiServer, pki.Subject{Name: "apiserver-etcd-client"}},
		certificate{"etcd/server", etcd, p.users.etcd, pki.Subject{Name: "etcd-server", Hosts: loopbackHosts, AlsoClient: true}},
		certificate{"etcd/peer", etcd, p.users.etcd, pki.Subject{Name: "etcd-peer", Hosts: peers, AlsoClient: true}})
}

// issueCertificates makes what is missing, damaged or due. The programs read their files again by themselves.
func (p *Plane) issueCertificates() error {
	for _, c := range p.certificates() {
		lifetime := p.spec.API.CA.CertificatesExpireAfter
		if c.authority == p.authorities.Etcd {
			lifetime = p.spec.Storage.Etcd.CA.CertificatesExpireAfter
		}
		// After a rotation, which happens only at a start, the key in an old kubeconfig must fit no new certificate.
		if cert, err := pki.ReadCert(p.pki.Pair(c.name).Cert); err == nil && cert.CheckSignatureFrom(c.authority.Cert) != nil {
			if err := durable.Remove(p.pki.Pair(c.name).Key); err != nil {
				return err
			}
		}
		if err := c.authority.Ensure(p.pki.Pair(c.name), c.subject, lifetime.Duration, c.owner); err != nil {
			return err
		}
	}
	admin, err := p.credential("admin").EmbeddedKubeconfig()
	if err != nil {
		return err
	}
	return errors.Join(
		// The controller manager takes no file with several.
		pki.WritePublic(p.pki.File(pki.SignerFile), pki.EncodeCerts(p.authorities.Cluster.Cert)),
		writeKubeconfig(p.Paths.AdminKubeconfig(), admin, daemonUser),
		writeKubeconfig(p.pki.File("ccm.conf"), p.credential("ccm").Kubeconfig(), p.users.apiServer),
		writeKubeconfig(p.pki.File(component.MetricsServer+".conf"), p.credential(component.MetricsServer).Kubeconfig(), p.users.metrics),
		writeKubeconfig(p.pki.File("scheduler.conf"), p.credential("scheduler").Kubeconfig(), p.users.scheduler))
}

func writeKubeconfig(path string, kubeconfig pki.Kubeconfig, owner account.Account) error {
	data, err := kubeconfig.Encode()
	if err != nil {
		return err
	}
	return pki.WriteSecret(path, data, owner)
}

// RenewalInterval looks several times during the last third of a certificate's life.
func (p *Plane) RenewalInterval() time.Duration {
	shortest := min(p.spec.API.CA.CertificatesExpireAfter.Duration, p.spec.Storage.Etcd.CA.CertificatesExpireAfter.Duration)
	return max(time.Second, min(time.Hour, shortest/30))
}
