package worker

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/worker/balancer"
	"atoll.dev/atoll/internal/worker/nodecert"
)

func newAuthority(t *testing.T, dir string) *pki.Authority {
	hosttest.Must(t, os.MkdirAll(filepath.Join(dir, "node"), 0o700))
	hosttest.Must(t, pki.FoundAuthority(pki.PairIn(dir, "ca"), "kubernetes-ca", time.Hour))
	ca, err := pki.LoadAuthority(pki.PairIn(dir, "ca"))
	hosttest.Must(t, err)
	return ca
}

// serveAs returns the host:port of a server with a certificate of ca.
func serveAs(t *testing.T, ca *pki.Authority, host string) string {
	pair := pki.PairIn(t.TempDir(), "server")
	hosttest.Must(t, ca.Ensure(pair, pki.Subject{Name: "server", Hosts: []string{host, "127.0.0.1"}}, time.Hour, account.Account{}))
	cert, err := tls.LoadX509KeyPair(pair.Cert, pair.Key)
	hosttest.Must(t, err)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestRepoint(t *testing.T) {
	paths := layout.Paths{Data: t.TempDir()}
	files, ca := nodecert.FilesIn(paths.PKI()), newAuthority(t, paths.PKI())
	former, restored := serveAs(t, ca, apiServiceName), serveAs(t, ca, apiServiceName)
	repoint := func(server string) error { return Repoint(t.Context(), paths, "https://"+server) }
	hosttest.WantError(t, repoint(restored), "has not joined")
	hosttest.Must(t, ca.Ensure(files.Client, pki.NodeSubject("w1"), time.Hour, account.Account{}))

	hosttest.WantError(t, repoint(serveAs(t, newAuthority(t, t.TempDir()), apiServiceName)), "not of this node's cluster")
	hosttest.WantError(t, repoint(serveAs(t, ca, "w2")), "no Kubernetes API")
	hosttest.WantError(t, Repoint(t.Context(), paths, restored), "https://host:port")
	if _, repointed := readRepointing(files); repointed || files.JoinedAt() != "" {
		t.Fatal("a refusal has changed something")
	}

	w := &Worker{Options: Options{Paths: paths}, Membership: Membership{Identity: nodecert.Identity{Files: files}}}
	// start is a new daemon that gets a profile, caches it, and returns whom it then calls.
	start := func(listed string) string {
		w.balancer = balancer.New(w.joinAddress())
		p := profile.Profile{APIServers: []string{listed}, Settings: profile.Settings{
			PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: netip.MustParsePrefix("10.96.0.0/12"), Domain: "local", BalancerPort: 7443,
		}}
		data, err := p.Encode()
		hosttest.Must(t, err)
		hosttest.Write(t, paths.WorkerProfile(), string(data))
		w.aimBalancer(p)
		conn, err := w.balancer.Dial(t.Context())
		hosttest.Must(t, err)
		defer conn.Close()
		return conn.RemoteAddr().String()
	}
	hosttest.WantText(t, start(former), former)
	hosttest.Must(t, repoint(restored))
	hosttest.WantText(t, start(former), restored)
	marker, _ := readRepointing(files)
	w.endRepointing(marker, profile.Profile{APIServers: []string{restored}})
	hosttest.WantText(t, start(former), restored)
	hosttest.WantText(t, start(restored), restored)
	w.endRepointing(marker, profile.Profile{APIServers: []string{restored}})
	// From here on the profile rules again, and may give the former address to a new controller.
	hosttest.WantText(t, start(former), former)
}
