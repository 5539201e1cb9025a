// Package worker makes a host a Kubernetes node: container runtime, kubelet, pod network, DNS and tunnels.
package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/label"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/node/settings"
	"atoll.dev/atoll/internal/payload"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/balancer"
	"atoll.dev/atoll/internal/worker/nodecert"
)

// Options are a node's own settings.
type Options = settings.Worker

// Membership is a node's place in its cluster.
type Membership struct {
	Identity nodecert.Identity
	Address  netip.Addr
	// SecondAddress is the user's choice for the other family, if there is one.
	SecondAddress netip.Addr
	// LocalAPI is the URL of the API server on this host. Without one, the node balances over all controllers.
	LocalAPI string
}

// Worker is this host's node.
type Worker struct {
	Options
	Membership

	programs   payload.Dir
	searchPath string
	// runtimeReady waits until pods can start.
	runtimeReady func(context.Context) error

	balancer *balancer.Balancer
	// aim guards the balancer's list, and servers is what the profile last said of it.
	aim     sync.Mutex
	servers []string
	// apiFound spares `status` the wait for its next probe.
	apiFound supervise.Trigger
	cutOff   atomic.Bool
	// Only the loop that watches the Node uses these, for regainAccess.
	regainedAt time.Time
	regainErr  error

	published      atomic.Pointer[profile.Profile]
	profileChanged supervise.Trigger
	// client fails at once while no controller answers, and watcher waits for one.
	client, watcher kubernetes.Interface
	nodes           *kubewatch.Cache[*corev1.Node]
}

// Prepare readies the host and starts the container runtime, which needs no cluster.
func Prepare(g *supervise.Group, o Options) (*Worker, error) {
	w := &Worker{Options: o}
	var err error
	if w.programs, err = payload.Unpack(o.Paths.Bin()); err != nil {
		return nil, err
	}
	if err := label.Node(o.Paths, w.programs.Programs()); err != nil {
		g.Log.Warn(err.Error())
	}
	if w.searchPath, err = preferIPTables(o.Paths.Run, o.IPTablesMode, w.programs.SearchPath(os.Getenv("PATH"))); err != nil {
		return nil, err
	}
	if err := writeMissingHostFiles(); err != nil {
		return nil, err
	}
	preflight.LoadModules("overlay", "bridge", "br_netfilter", "nf_conntrack", "nf_tables")
	return w, w.startRuntime(g)
}

// writeMissingHostFiles adds, on a host with no distribution, the files that upstream takes for granted:
// containerd copies /etc/hosts for every pod, and the kubelet looks its user up.
func writeMissingHostFiles() error {
	for path, content := range map[string]string{
		"/etc/hosts":  "127.0.0.1 localhost\n::1 localhost\n",
		"/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
	} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := writeConfig(path, []byte(content)); err != nil {
			return err
		}
	}
	return nil
}

// writeConfig stores a file that holds no secret, and makes its directory if need be.
func writeConfig(path string, data []byte) error {
	_, err := updateConfig(path, data)
	return err
}

func updateConfig(path string, data []byte) (changed bool, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return false, err
	}
	return durable.Update(path, data, 0o644)
}

// Start runs the node as a member of its cluster.
func (w *Worker) Start(ctx context.Context, g *supervise.Group, m Membership) error {
	w.Membership, w.apiFound, w.profileChanged = m, supervise.NewTrigger(), supervise.NewTrigger()
	if err := w.connect(); err != nil {
		return err
	}
	if err := w.monitorControllers(g); err != nil {
		return err
	}
	w.followRepointing(g)
	first, err := w.firstProfile(ctx, g)
	if err != nil {
		return err
	}
	if err := w.checkFamily(first.Settings); err != nil {
		return err
	}
	w.nodes = kubewatch.Nodes(g, w.watcher)
	w.watchNode(g)
	if m.LocalAPI == "" {
		if err := w.keepCertificates(ctx, g); err != nil {
			return err
		}
	}
	if err := w.runtimeReady(ctx); err != nil {
		return err
	}
	return w.followProfile(ctx, g, first)
}

// connect makes the daemon's own clients, which have the node's identity and no more.
func (w *Worker) connect() (err error) {
	config, patient := w.credential(0).REST(), w.credential(0).REST()
	if w.LocalAPI == "" {
		w.balancer = balancer.New(w.joinAddress())
		config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return w.balancer.Dial(ctx) }
		patient.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return w.balancer.Await(ctx) }
	}
	if w.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	w.watcher, err = kubernetes.NewForConfig(patient)
	return err
}

func (w *Worker) credential(balancerPort int) pki.Client {
	server := w.LocalAPI
	if server == "" {
		server = "https://127.0.0.1"
		if balancerPort != 0 {
			server += fmt.Sprintf(":%d", balancerPort)
		}
	}
	return pki.Client{Server: server, CAFile: w.Identity.CA, Pair: w.Identity.Client}
}

func (w *Worker) writeKubeconfig(balancerPort int) error {
	data, err := w.credential(balancerPort).Kubeconfig().Encode()
	if err != nil {
		return err
	}
	return pki.WriteSecret(w.Paths.KubeletKubeconfig(), data, account.Account{})
}
