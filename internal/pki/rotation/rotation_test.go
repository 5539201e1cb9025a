package rotation

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
)

const year = 365 * 24 * time.Hour

var (
	must    = hosttest.Must
	request = Request{Lifetime: year, EtcdLifetime: year}
	// Each authority signs a server's and a client's certificate.
	links = []link{{"ca", "server", "node/client"}, {"front-proxy-ca", "extension", "front-proxy-client"}, {"etcd/ca", "etcd/peer", "etcd/client"}}
)

type link struct{ authority, server, client string }

func (h Host) pair(name string) pki.Pair { return pki.PairIn(string(h), name) }

func found(t *testing.T) Host {
	h := Host(t.TempDir())
	hosttest.Touch(t, string(h), "etcd/", "node/")
	for _, l := range links {
		must(t, pki.FoundAuthority(h.pair(l.authority), l.authority, year))
	}
	h.start(t)
	return h
}

func (h Host) plan(t *testing.T) Plan {
	p, err := New(string(h), request)
	must(t, err)
	return p
}

// start does what a starting controller does.
func (h Host) start(t *testing.T) {
	t.Helper()
	must(t, h.Apply())
	for _, l := range links {
		ca, err := pki.LoadAuthority(h.pair(l.authority))
		must(t, err)
		server := pki.Subject{Name: "server", Hosts: []string{"api"}, AlsoClient: l.authority == "etcd/ca"}
		must(t, ca.Ensure(h.pair(l.server), server, time.Hour, account.Account{}))
		must(t, ca.Ensure(h.pair(l.client), pki.Subject{Name: "client"}, time.Hour, account.Account{}))
	}
}

func (h Host) store(t *testing.T, p Plan, phase Phase) {
	t.Helper()
	p.Phase = phase
	must(t, h.Store(p))
}

func (h Host) advance(t *testing.T, p Plan, phase Phase) {
	t.Helper()
	h.store(t, p, phase)
	h.start(t)
}

func (h Host) files(t *testing.T) map[string]string {
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(string(h)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(string(h), name))
		files[name] = string(data)
		return err
	}))
	return files
}

func (h Host) clone(t *testing.T) Host {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(string(h))))
	return Host(dir)
}

func (h Host) wantReached(t *testing.T, p Plan, want Phase) {
	t.Helper()
	if got, err := h.Reached(p); err != nil || got != want {
		t.Errorf("the host has reached %q (%v), want %q", got, err, want)
	}
}

// handshake returns each side's verdict. With TLS 1.3, a client is done before the server has judged it.
func (l link) handshake(t *testing.T, client, server Host) (clientErr, serverErr error) {
	clientRoots, err := pki.ReadPool(client.pair(l.authority).Cert)
	must(t, err)
	clientTLS, serverTLS := client.pair(l.client).ClientTLS(clientRoots), server.pair(l.server).ServerTLS()
	clientTLS.ServerName, serverTLS.ClientAuth = "api", tls.RequireAndVerifyClientCert
	serverTLS.ClientCAs, err = pki.ReadPool(server.pair(l.authority).Cert)
	must(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	must(t, err)
	defer far.Close()
	verdict := make(chan error)
	go func() { verdict <- tls.Server(far, serverTLS).HandshakeContext(t.Context()) }()
	clientErr = tls.Client(near, clientTLS).HandshakeContext(t.Context())
	return clientErr, <-verdict
}

func TestHostsOnePhaseApartUnderstandEachOther(t *testing.T) {
	h := found(t)
	p := h.plan(t)
	for phase := Trust; phase <= Retire; phase++ {
		behind := h.clone(t)
		h.advance(t, p, phase)
		h.wantReached(t, p, phase)
		for _, l := range links {
			if err := errors.Join(errors.Join(l.handshake(t, h, behind)), errors.Join(l.handshake(t, behind, h))); err != nil {
				t.Errorf("%s, on the way to %s: %v", l.authority, phase, err)
			}
		}
	}
}

func TestRetiredAuthoritiesCountForNothing(t *testing.T) {
	h := found(t)
	p, old := h.plan(t), h.clone(t)
	// With this it accepts the new servers, so that they get to judge its old certificates.
	old.advance(t, p, Trust)
	h.advance(t, p, Retire)
	for _, l := range links {
		_, serverErr := l.handshake(t, old, h)
		hosttest.WantError(t, serverErr, "unknown authority")
		clientErr, _ := l.handshake(t, h, old)
		hosttest.WantError(t, clientErr, "unknown authority")
	}
}

func TestClusterIDAndOldPodsOutliveRotations(t *testing.T) {
	h := found(t)
	pod, id := h.clone(t), pki.ClusterID([]byte(h.files(t)["ca.crt"]))
	for round := 1; round <= maxBridges+1; round++ {
		p := h.plan(t)
		for phase := Trust; phase <= Retire; phase++ {
			h.advance(t, p, phase)
			if got := pki.ClusterID([]byte(h.files(t)["ca.crt"])); got != id {
				t.Errorf("rotation %d, %s: the cluster is %s and was %s", round, phase, got, id)
			}
		}
		must(t, h.End())
		if err, _ := links[0].handshake(t, pod, h); (err == nil) != (round <= maxBridges) {
			t.Errorf("rotation %d: a client with the first ca.crt gets %v", round, err)
		}
	}
}

func TestApplyMendsAnInterruptedOne(t *testing.T) {
	h := found(t)
	p := h.plan(t)
	for phase := Trust; phase <= Retire; phase++ {
		h.store(t, p, phase)
		before := h.files(t)
		must(t, h.Apply())
		want := h.files(t)
		// Each file in turn is the one that a power cut has left as it was.
		for name, text := range before {
			hosttest.Write(t, filepath.Join(string(h), name), text)
			must(t, h.Apply())
			if !maps.Equal(h.files(t), want) {
				t.Fatalf("%s: %s was not mended", phase, name)
			}
		}
	}
	for _, secret := range []string{h.planFile(), h.pair("ca").Key, h.pair("etcd/ca").Key} {
		if info, err := os.Stat(secret); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s is open to others: %v", secret, err)
		}
	}
}

func TestStoreNeverGoesBack(t *testing.T) {
	h := found(t)
	p := h.plan(t)
	want := func(phase Phase) {
		t.Helper()
		if stored, err := h.Stored(); err != nil || stored.Phase != phase {
			t.Fatalf("the phase is not %s: %v", phase, err)
		}
	}
	h.store(t, p, Sign)
	h.store(t, p, Trust)
	want(Sign)

	// Without the plan, ca.crt tells.
	h.start(t)
	hosttest.Write(t, h.planFile(), "{")
	hosttest.WantError(t, h.Apply(), h.planFile(), "damaged")
	h.store(t, p, Trust)
	want(Sign)
}

func TestStoreRefuses(t *testing.T) {
	h := found(t)
	p, before := h.plan(t), h.files(t)
	changed := func(change func(*Plan)) Plan {
		other := p
		change(&other)
		return other
	}
	for want, bad := range map[string]Plan{
		"other authorities": found(t).plan(t),
		"lacks the keys":    p.ForWorker(),
		"incomplete":        changed(func(p *Plan) { p.Phase = Retire + 1 }),
		"does not match":    changed(func(p *Plan) { p.Cluster.New.Key = p.Etcd.New.Key }),
	} {
		hosttest.WantError(t, h.Store(bad), want)
	}
	if !maps.Equal(h.files(t), before) {
		t.Error("making or refusing a plan changed the host")
	}

	second := h.plan(t)
	h.advance(t, p, Trust)
	hosttest.WantError(t, h.Store(second), "other authorities")
}

func TestWorkerFollowsWithoutAKey(t *testing.T) {
	controller, worker := found(t), Host(t.TempDir())
	take := func(names ...string) {
		for _, name := range names {
			hosttest.Write(t, filepath.Join(string(worker), name), controller.files(t)[name])
		}
	}
	outdated := func() bool {
		cert, err := pki.ReadCert(worker.pair("node/client").Cert)
		must(t, err)
		return worker.Outdates(cert)
	}
	take("ca.crt", "node/client.crt")
	full := controller.plan(t)
	p := full.ForWorker()
	if sent, err := json.Marshal(p); err != nil || strings.Contains(string(sent), `"key"`) {
		t.Fatalf("a worker is sent a key: %v", err)
	}
	for phase := Trust; phase <= Retire; phase++ {
		hosttest.WantError(t, errors.Join(worker.Store(p), worker.End()), "not finished")
		controller.advance(t, full, phase)
		worker.store(t, p, phase)
		must(t, worker.Apply())
		if outdated() != (phase == Sign) {
			t.Errorf("%s: the node's certificate is outdated: %t", phase, outdated())
		}
		if phase == Sign {
			worker.wantReached(t, p, Trust)
			take("node/client.crt")
		}
		worker.wantReached(t, p, phase)
	}
	must(t, worker.End())
	if files := worker.files(t); len(files) != 2 || files["ca.crt"] != controller.files(t)["ca.crt"] {
		t.Errorf("the worker is left with %v", files)
	}
}

func TestOwnAuthority(t *testing.T) {
	h := found(t)
	ours, theirs := h.files(t), found(t).files(t)
	pair := func(cert, key string) *KeyPair { return &KeyPair{[]byte(cert), []byte(key)} }
	cert, key, err := pki.NewAuthority("ended", -20*year)
	must(t, err)
	for want, own := range map[string]*KeyPair{
		"unusable":               pair(theirs["ca.crt"], ours["ca.key"]),
		"may sign no others":     pair(theirs["server.crt"], theirs["server.key"]),
		"key of the present one": pair(ours["ca.crt"], ours["ca.key"]),
		"would stay valid":       pair(theirs["ca.crt"]+ours["ca.crt"], theirs["ca.key"]),
		"valid only from":        {cert, key},
	} {
		_, err := New(string(h), Request{Lifetime: year, EtcdLifetime: year, Own: own})
		hosttest.WantError(t, err, want)
	}

	p, err := New(string(h), Request{Lifetime: year, EtcdLifetime: year, Own: pair(theirs["ca.crt"], theirs["ca.key"])})
	must(t, err)
	h.advance(t, p, Retire)
	if now := h.files(t); now["ca.key"] != theirs["ca.key"] || !p.Introduces([]byte(theirs["ca.crt"])) || p.Introduces([]byte(ours["ca.crt"])) {
		t.Error("the given authority is not the cluster's")
	}
}

func TestEtcdAuthorityCountsOnlyWhereThereIsOne(t *testing.T) {
	h := found(t)
	later := time.Now().Add(year / 2)
	must(t, os.Remove(h.pair("etcd/ca").Cert))
	if p := h.plan(t); p.Etcd != nil || p.OldExpired(later) {
		t.Error("a cluster without etcd is taken to have its authority")
	}
	must(t, pki.FoundAuthority(h.pair("etcd/ca"), "etcd-ca", time.Hour))
	if !h.plan(t).OldExpired(later) {
		t.Error("the end of etcd's authority is overlooked")
	}
}
