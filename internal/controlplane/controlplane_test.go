package controlplane

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes/fake"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/joinapi"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
)

const (
	etcdSpec     = "storage: {type: etcd}"
	sqliteSpec   = "storage: {type: kine}"
	postgresSpec = "storage: {type: kine, kine: {dataSource: 'postgres://db/kine'}}"
	externalSpec = "storage: {etcd: {externalCluster: {endpoints: ['http://a:2379', 'http://b:2379'], etcdPrefix: site}}}"
)

var (
	must    = hosttest.Must
	discard = slog.New(slog.DiscardHandler)
)

func parse(t *testing.T, spec string) *v1beta1.ClusterConfig {
	t.Helper()
	config, _, err := v1beta1.Parse("k0s.yaml", []byte("spec: {"+spec+"}"))
	must(t, err)
	return config
}

// newPlane has the one address that every machine has.
func newPlane(t *testing.T, dir, spec string) *Plane {
	t.Helper()
	config := parse(t, spec)
	must(t, Complete(config, netip.MustParseAddr("127.0.0.1"), false))
	paths := layout.Paths{Data: dir, Run: filepath.Join(dir, "run")}
	return &Plane{Options: Options{Paths: paths, Config: config, Hostname: "c1"}, spec: config.Spec, pki: keys.Dir(paths.PKI())}
}

func checkDisk(p *Plane) (err error) {
	if p.record, err = p.loadRecord(); err != nil {
		return err
	}
	return p.checkRecord()
}

// prepare is Prepare without its check of the machine's ports.
func prepare(t *testing.T, p *Plane) (err error) {
	if err := checkDisk(p); err != nil {
		return err
	}
	if err := p.enterCluster(t.Context(), supervise.NewGroup(discard, health.NewTracker(discard), nil, nil)); err != nil {
		return err
	}
	if p.authorities, err = p.pki.Load(p.managesEtcd(), daemonUser); err != nil {
		return err
	}
	if p.hosts, err = p.apiHosts(); err != nil {
		return err
	}
	return errors.Join(p.issueCertificates(), p.saveRecord())
}

// wantVerdict takes an empty refusal for consent.
func wantVerdict(t *testing.T, err error, refusal string) {
	t.Helper()
	if refusal == "" {
		must(t, err)
	} else {
		hosttest.WantError(t, err, refusal)
	}
}

func TestComplete(t *testing.T) {
	for _, tt := range []struct {
		name, spec, addr string
		single           bool
		want             [3]string
		refusal          string
	}{
		{name: "defaults", addr: "127.0.0.1", want: [3]string{"127.0.0.1", "etcd", "127.0.0.1"}},
		{name: "single", addr: "192.0.2.1", single: true, want: [3]string{"192.0.2.1", "kine", ""}},
		{name: "single with etcd", spec: etcdSpec, addr: "127.0.0.1", single: true, want: [3]string{"127.0.0.1", "etcd", "127.0.0.1"}},
		{name: "external etcd", spec: externalSpec, addr: "192.0.2.1", want: [3]string{"192.0.2.1", "etcd", ""}},
		{name: "forwarded API address", spec: "api: {address: 198.51.100.77}", addr: "127.0.0.1", refusal: "etcd cannot listen on 198.51.100.77"},
		{
			name: "forwarded peer address", spec: "api: {address: 198.51.100.77}, storage: {etcd: {extraArgs: {listen-peer-urls: 'https://0.0.0.0:2380'}}}",
			addr: "127.0.0.1", want: [3]string{"198.51.100.77", "etcd", "198.51.100.77"},
		},
		{name: "host in the pod range", addr: "10.244.7.7", refusal: "lies in spec.network.podCIDR"},
		{name: "host in the service range", addr: "10.100.0.7", refusal: "lies in spec.network.serviceCIDR"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			config := parse(t, tt.spec)
			err := Complete(config, netip.MustParseAddr(tt.addr), tt.single)
			wantVerdict(t, err, tt.refusal)
			s := config.Spec
			if got := [3]string{s.API.Address, string(s.Storage.Type), s.Storage.Etcd.PeerAddress}; err == nil && got != tt.want {
				t.Errorf("API address, storage and peer address are %q, want %q", got, tt.want)
			}
		})
	}
}

func TestAdvertisedAddresses(t *testing.T) {
	for spec, want := range map[string][3]string{
		"api: {address: 192.0.2.1}":                                      {"192.0.2.1:6443", "192.0.2.1:9443", "https://127.0.0.1:6443"},
		"api: {address: 192.0.2.1, onlyBindToAddress: true, port: 443}":  {"192.0.2.1:443", "192.0.2.1:9443", "https://192.0.2.1:443"},
		"api: {address: 192.0.2.1, externalAddress: 'api.example:8443'}": {"api.example:8443", "api.example:9443", "https://127.0.0.1:6443"},
	} {
		p := newPlane(t, "/data", spec+", "+sqliteSpec)
		if got := [3]string{APIAddress(p.spec.API), JoinAddress(p.spec.API), p.LocalURL()}; got != want {
			t.Errorf("%s: %q, want %q", spec, got, want)
		}
	}
}

func TestFlags(t *testing.T) {
	authentication := filepath.Join(t.TempDir(), "authentication.yaml")
	hosttest.Write(t, authentication, "anonymous: {enabled: true}")
	// An empty value stands for an absent flag.
	type flags = map[string]string
	for _, tt := range []struct {
		name, spec, program string
		want                flags
	}{
		{"secure by default", "", component.APIServer, flags{
			"anonymous-auth": "false", "enable-admission-plugins": "NodeRestriction", "v": "0",
			"authorization-config": "/data/run/authorization/config.yaml", "authorization-mode": "",
			"encryption-provider-config": "/data/pki/encryption-config.yaml", "kubelet-certificate-authority": "/data/pki/ca.crt",
			"etcd-certfile": "/data/pki/apiserver-etcd-client.crt", "egress-selector-config-file": "/data/konnectivity.conf", "endpoint-reconciler-type": "",
		}},
		{"another admission plugin", "api: {extraArgs: {enable-admission-plugins: AlwaysPullImages}}", component.APIServer, flags{"enable-admission-plugins": "AlwaysPullImages,NodeRestriction"}},
		{"NodeRestriction off", "api: {extraArgs: {disable-admission-plugins: NodeRestriction}}", component.APIServer, flags{"enable-admission-plugins": ""}},
		{"own encryption", "api: {extraArgs: {encryption-provider-config: /own}}", component.APIServer, flags{"encryption-provider-config": "/own"}},
		{"authorization file", "api: {rawArgs: [--authorization-config, /own]}", component.APIServer, flags{"authorization-config": "/own", "authorization-mode": ""}},
		{"own authorizers", "api: {extraArgs: {authorization-mode: RBAC}}", component.APIServer, flags{"authorization-config": "", "authorization-mode": "RBAC"}},
		{
			"a flag that goes with no file", "api: {extraArgs: {authorization-webhook-version: v1}}", component.APIServer,
			flags{"authorization-config": "", "authorization-mode": "Node,RBAC"},
		},
		{"file that configures anonymous", "api: {extraArgs: {authentication-config: " + authentication + "}}", component.APIServer, flags{"anonymous-auth": ""}},
		{"file that does not", "api: {extraArgs: {authentication-config: /dev/null}}", component.APIServer, flags{"anonymous-auth": "false"}},
		{"external address", "api: {externalAddress: api.example}", component.APIServer, flags{"endpoint-reconciler-type": "none"}},
		{"kine", postgresSpec, component.APIServer, flags{"etcd-servers": "unix:///data/run/kine/kine.sock:2379", "etcd-certfile": ""}},
		{"external etcd", externalSpec, component.APIServer, flags{"etcd-servers": "http://a:2379,http://b:2379", "etcd-prefix": "site", "etcd-cafile": ""}},
		{"elected", "", component.ControllerManager, flags{"leader-elect": "true", "bind-address": "127.0.0.1", "node-cidr-mask-size-ipv4": "24"}},
		{"alone", sqliteSpec, component.Scheduler, flags{"leader-elect": "false"}},
		{"own mask size", "controllerManager: {extraArgs: {node-cidr-mask-size: '26'}}", component.ControllerManager, flags{"node-cidr-mask-size": "26"}},
		{"own gate", "featureGates: [{name: A, enabled: true, components: [kube-scheduler]}]", component.Scheduler, flags{"feature-gates": "A=true"}},
		{"another's gate", "featureGates: [{name: A, enabled: true, components: [kube-scheduler]}]", component.APIServer, flags{"feature-gates": ""}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			p := newPlane(t, "/data", tt.spec)
			args := map[string][]string{component.APIServer: p.apiServerArgs()}
			for _, c := range p.controllers() {
				args[c.name] = c.args
			}
			for flag, want := range tt.want {
				if got, found := cmdline.Value(args[tt.program], flag); got != want || found != (want != "") {
					t.Errorf("--%s=%s, want %q", flag, got, want)
				}
			}
		})
	}
}

func TestRestartNeverTurnsIntoAnEmptyCluster(t *testing.T) {
	etcdFiles, sqliteFiles := []string{"etcd/member/wal/0.wal", "etcd/member/snap/db"}, []string{"db/state.db"}
	for _, tt := range []struct {
		name string
		// before is the spec with which the API has run, if the record is still there.
		before, now string
		files       []string
		refusal     string
		established bool
	}{
		{name: "new host", now: etcdSpec},
		{name: "etcd as it was", before: etcdSpec, now: etcdSpec, files: etcdFiles, established: true},
		{name: "SQLite as it was", before: sqliteSpec, now: sqliteSpec, files: sqliteFiles, established: true},
		{name: "database server", before: postgresSpec, now: postgresSpec, established: true},
		{name: "etcd's files lost", before: etcdSpec, now: etcdSpec, refusal: "holds no log"},
		{name: "SQLite's file lost", before: sqliteSpec, now: sqliteSpec, refusal: "is missing"},
		{name: "SQLite to etcd", before: sqliteSpec, now: etcdSpec, files: sqliteFiles, refusal: "is etcd here, but the cluster has kine on sqlite"},
		{name: "etcd to external etcd", before: etcdSpec, now: externalSpec, files: etcdFiles, refusal: "is external etcd here"},
		{name: "pod range changed", before: etcdSpec, now: "network: {podCIDR: 10.1.0.0/16}", files: etcdFiles, refusal: "podCIDR is 10.1.0.0/16 here"},
		{name: "service range changed", before: etcdSpec, now: "network: {serviceCIDR: 10.1.0.0/16}", files: etcdFiles, refusal: "serviceCIDR is 10.1.0.0/16 here"},
		{name: "record lost", now: etcdSpec, files: etcdFiles, established: true},
		{name: "record lost and storage changed", now: sqliteSpec, files: etcdFiles, refusal: "but the cluster has etcd"},
		{name: "record lost with a database server", now: postgresSpec, files: []string{"pki/admin.conf"}, established: true},
		{name: "record damaged", now: sqliteSpec, files: []string{"cluster.json", "db/state.db"}, established: true},
		{name: "record damaged and no datastore", now: postgresSpec, files: []string{"cluster.json"}, refusal: "cluster.json is damaged"},
		{name: "a worker's directory", now: etcdSpec, files: []string{"kubelet.conf"}, refusal: "belongs to a worker"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			dir := t.TempDir()
			if tt.before != "" {
				before := newPlane(t, dir, tt.before)
				must(t, checkDisk(before))
				must(t, before.recordClusterID("id"))
			}
			for _, name := range tt.files {
				hosttest.Write(t, filepath.Join(dir, name), "x")
			}
			p := newPlane(t, dir, tt.now)
			err := checkDisk(p)
			if wantVerdict(t, err, tt.refusal); err == nil && p.record.established != tt.established {
				t.Errorf("established is %t", p.record.established)
			}
		})
	}
}

func TestControllerKeepsItsNameKeysAndCluster(t *testing.T) {
	first := newPlane(t, t.TempDir(), postgresSpec)
	must(t, prepare(t, first))
	must(t, first.recordClusterID("ours"))

	p := newPlane(t, first.Paths.Data, postgresSpec)
	p.Hostname = "renamed"
	p.Token = func() (token.Token, error) { return token.Token{}, errors.New("the token was read") }
	must(t, prepare(t, p))
	if p.Name() != "c1" || !p.authorities.Cluster.Cert.Equal(first.authorities.Cluster.Cert) {
		t.Errorf("the controller is now %s, or has another authority", p.Name())
	}
	hosttest.WantError(t, p.recordClusterID("theirs"), "holds the cluster theirs", "belongs to ours")

	must(t, os.RemoveAll(p.Paths.PKI()))
	hosttest.WantError(t, prepare(t, newPlane(t, p.Paths.Data, postgresSpec)), "ca.crt is unusable")
}

func TestCertificates(t *testing.T) {
	p := newPlane(t, t.TempDir(), "api: {externalAddress: 'api.example:8443', sans: [192.0.2.100]}")
	must(t, prepare(t, p))
	server, err := pki.ReadCert(p.pki.Pair("server").Cert)
	must(t, err)
	for _, host := range []string{"127.0.0.1", "10.96.0.1", "c1", "api.example", "192.0.2.100", "kubernetes.default.svc.cluster.local"} {
		must(t, server.VerifyHostname(host))
	}
	// Were one authority to sign for all, any node could speak to etcd or pose as the front proxy.
	for name, want := range map[string]*pki.Authority{
		"admin": p.authorities.Cluster, "apiserver-etcd-client": p.authorities.Etcd, "etcd/peer": p.authorities.Etcd, frontProxyClient: p.authorities.FrontProxy,
	} {
		cert, err := pki.ReadCert(p.pki.Pair(name).Cert)
		must(t, err)
		for _, ca := range []*pki.Authority{p.authorities.Cluster, p.authorities.Etcd, p.authorities.FrontProxy} {
			if _, err := cert.Verify(x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); (err == nil) != (ca == want) {
				t.Errorf("%s under %s: %v", name, ca.Cert.Subject, err)
			}
		}
	}
}

// offerJoin serves the join API of a new cluster, without etcd's part of it.
func offerJoin(t *testing.T, spec string) (*Plane, func() (token.Token, error)) {
	founder := newPlane(t, t.TempDir(), spec)
	must(t, prepare(t, founder))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	joinToken, err := token.New(token.Controller, "https://"+listener.Addr().String(), founder.authorities.Cluster.CertPEM)
	must(t, err)
	server := joinapi.Server{
		Log: discard, PKI: founder.pki, Shape: founder.shape(), Tokens: token.NewStore(fake.NewSimpleClientset(joinToken.Secret(time.Hour)).CoreV1()),
	}
	g := supervise.NewGroup(discard, nil, nil, nil)
	t.Cleanup(g.Stop)
	g.Serve(tls.NewListener(listener, founder.pki.Pair("k0s-api").ServerTLS()), server.Handler())
	return founder, func() (token.Token, error) { return joinToken, nil }
}

func TestJoin(t *testing.T) {
	founder, joinToken := offerJoin(t, postgresSpec)
	for _, tt := range []struct{ name, spec, refusal string }{
		{"same settings", postgresSpec, ""},
		{"another storage", etcdSpec, "the cluster has kine on postgres"},
		{"another range", postgresSpec + ", network: {podCIDR: 10.1.0.0/16}", "the cluster has 10.244.0.0/16"},
		{"SQLite", sqliteSpec, "cannot join another"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			p := newPlane(t, t.TempDir(), tt.spec)
			p.Token = joinToken
			wantVerdict(t, prepare(t, p), tt.refusal)
			if ca, _ := os.ReadFile(p.pki.CA().Cert); slices.Equal(ca, founder.authorities.Cluster.CertPEM) != (tt.refusal == "") {
				t.Errorf("the host should have the cluster's authority only after a join; it has %q", ca)
			}
		})
	}
}

func TestUnfinishedJoinFoundsNoSecondCluster(t *testing.T) {
	_, joinToken := offerJoin(t, etcdSpec)
	p := newPlane(t, t.TempDir(), etcdSpec)
	p.Token = joinToken
	hosttest.WantError(t, prepare(t, p), "refuses this controller")
	hosttest.WantError(t, prepare(t, newPlane(t, p.Paths.Data, etcdSpec)), "did not finish")
}

func TestStorageCanBeCorrectedBeforeAnythingIsStored(t *testing.T) {
	dir := t.TempDir()
	must(t, prepare(t, newPlane(t, dir, postgresSpec)))
	must(t, prepare(t, newPlane(t, dir, etcdSpec)))
}

func TestJoinedControllerCannotChangeItsStorage(t *testing.T) {
	_, joinToken := offerJoin(t, postgresSpec)
	p := newPlane(t, t.TempDir(), postgresSpec)
	p.Token = joinToken
	must(t, prepare(t, p))
	hosttest.WantError(t, prepare(t, newPlane(t, p.Paths.Data, sqliteSpec)), "the cluster has kine on postgres")
}
