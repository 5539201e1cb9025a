package worker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/nodecert"
)

const (
	// Nodes have certificates of the cluster's authority too, but never for this name.
	apiServiceName = "kubernetes.default.svc"
	repointPoll    = 500 * time.Millisecond
)

// repointing keeps a node away from its former controllers, which may come back, until it has the new one's profile.
type repointing struct {
	// Server and Former are host:port pairs.
	Server string   `json:"server"`
	Former []string `json:"former"`
}

func readRepointing(files nodecert.Files) (r repointing, ok bool) {
	data, err := os.ReadFile(files.Repointed)
	return r, err == nil && json.Unmarshal(data, &r) == nil && r.Server != ""
}

// Repoint moves this worker to the controller at the URL server, if that is of the worker's cluster.
// A running daemon follows within a second.
func Repoint(ctx context.Context, paths layout.Paths, server string) error {
	hostPort, err := token.HostPort(server)
	if err != nil {
		return err
	}
	if _, err := os.Stat(paths.ClusterFile()); err == nil {
		return fmt.Errorf("%s belongs to a controller, whose node follows it; run the command on a worker", paths.Data)
	}
	files := nodecert.FilesIn(paths.PKI())
	if _, err := files.Load(); errors.Is(err, nodecert.ErrNotJoined) {
		return fmt.Errorf("%w with the data directory %s; run the command on a worker, or give --data-dir", err, paths.Data)
	} else if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; use sudo", err)
	} else if err != nil {
		return err
	}
	if err := proveController(ctx, files, hostPort); err != nil {
		return err
	}
	cached, _ := os.ReadFile(paths.WorkerProfile())
	known, _ := profile.Decode(cached)
	earlier, _ := readRepointing(files)
	former := slices.Concat(known.APIServers, earlier.Former)
	slices.Sort(former)
	data, err := json.Marshal(repointing{Server: hostPort, Former: slices.Compact(former)})
	if err != nil {
		return err
	}
	if err := pki.WritePublic(files.Server, []byte("https://"+hostPort+"\n")); err != nil {
		return err
	}
	return pki.WritePublic(files.Repointed, data)
}

func proveController(ctx context.Context, files nodecert.Files, hostPort string) error {
	roots, err := pki.ReadPool(files.CA)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	// The join API and the tunnel have such a certificate as well, so the subject tells them from the API.
	dialer := tls.Dialer{Config: &tls.Config{
		MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: apiServiceName,
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.PeerCertificates[0].Subject.CommonName == "k0s-api" {
				return x509.HostnameError{Certificate: state.PeerCertificates[0], Host: apiServiceName}
			}
			return nil
		},
	}}
	conn, err := dialer.DialContext(ctx, "tcp", hostPort)
	var untrusted *tls.CertificateVerificationError
	switch {
	case err == nil:
		_ = conn.Close()
		return nil
	case errors.As(err, &x509.HostnameError{}):
		return fmt.Errorf("the server at %s is no Kubernetes API, so nothing was changed; give a controller's address and API port, usually 6443", hostPort)
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return fmt.Errorf("the server at %s is not of this node's cluster, so nothing was changed; to move to another cluster, run `atoll reset` and join it", hostPort)
	case errors.As(err, &untrusted):
		return fmt.Errorf("the certificate of %s is not valid here, so nothing was changed; check both clocks: %w", hostPort, err)
	}
	return fmt.Errorf("cannot reach %s, so nothing was changed; check that the controller runs and that its port is open: %w", hostPort, err)
}

// followRepointing looks for what Repoint writes. A file reaches a daemon in any state, also one that is still starting.
func (w *Worker) followRepointing(g *supervise.Group) {
	if w.balancer == nil {
		return
	}
	g.Go(func(ctx context.Context) {
		var last string
		for ticks := time.Tick(repointPoll); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			r, ok := readRepointing(w.Identity.Files)
			if !ok {
				continue
			}
			if r.Server != last {
				g.Log.Info("repointed", "controller", r.Server)
			}
			last = r.Server
			w.aim.Lock()
			w.aimAt(w.servers)
			w.aim.Unlock()
			attempt, cancel := context.WithTimeout(ctx, freshProfileWait)
			if fresh, err := w.fetchProfile(attempt); err == nil {
				w.apiFound.Pull()
				w.endRepointing(r, fresh)
			}
			cancel()
		}
	})
}

func (w *Worker) aimBalancer(p profile.Profile) {
	if w.balancer == nil {
		return
	}
	w.aim.Lock()
	defer w.aim.Unlock()
	w.servers = p.APIServers
	w.aimAt(p.APIServers)
}

func (w *Worker) aimAt(servers []string) {
	if r, repointed := readRepointing(w.Identity.Files); repointed {
		w.balancer.Repoint(r.Server, slices.DeleteFunc(slices.Clone(servers), func(server string) bool { return slices.Contains(r.Former, server) }))
	} else {
		w.balancer.Set(servers)
	}
}

// endRepointing takes the profile that the new controller has served. Until the node runs with that and
// has cached it, it would go back to the former controllers, at once or at its next start.
func (w *Worker) endRepointing(r repointing, fresh profile.Profile) {
	w.aim.Lock()
	defer w.aim.Unlock()
	cached, _ := w.cachedProfile()
	current, _ := readRepointing(w.Identity.Files)
	if current.Server == r.Server && slices.Equal(fresh.APIServers, w.servers) && slices.Equal(fresh.APIServers, cached.APIServers) {
		_ = os.Remove(w.Identity.Repointed)
		w.aimAt(w.servers)
	}
}
