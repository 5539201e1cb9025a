package enforce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/netpolicy"
	"atoll.dev/atoll/internal/netpolicy/attach"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/supervise"
)

const (
	// How soon the rules come back after someone has removed them.
	checkInterval = 5 * time.Second
	fetchLimit    = 2 * time.Second
)

// Node runs an Enforcer as a part of the daemon.
type Node struct {
	*Enforcer
	Name string
	// Client fails at once while no controller answers, and Watcher waits for one.
	Client, Watcher kubernetes.Interface
	// Store is the file that keeps the feed, so that policies hold while no controller answers.
	Store string

	watch   nodefeed.Feed[netpolicy.Feed]
	changed supervise.Trigger

	feeding sync.Mutex
	// version is that of the ConfigMap which the watch last brought.
	version string
	// unsaved is a feed that Store does not hold yet.
	unsaved *netpolicy.Feed
	// damage says why Store was of no use, until a feed comes.
	damage error
}

// Start enforces until the group stops. The rules stay, as the pods do.
func (n *Node) Start(ctx context.Context, g *supervise.Group) error {
	n.damage = n.load()
	listener, err := listen(ctx, attach.Socket(n.Leases))
	if err != nil {
		return fmt.Errorf("listen for new pods: %w", err)
	}
	n.watch, n.changed = nodefeed.Watch[netpolicy.Feed](g, n.Watcher, nodefeed.Policy, n.Name), supervise.NewTrigger()
	n.watch.Notify(g, n.changed)
	g.Loop(supervise.Loop{Name: "network-policy", Every: checkInterval, Trigger: n.changed, Run: n.run})
	g.Go(func(ctx context.Context) { n.serve(ctx, listener) })
	return nil
}

func (n *Node) run(ctx context.Context) error {
	readErr := n.readWatch()
	syncErr := n.Sync(ctx)
	if err := errors.Join(readErr, n.save()); err != nil {
		return errors.Join(err, syncErr)
	}
	n.feeding.Lock()
	defer n.feeding.Unlock()
	if syncErr == nil {
		return health.Warning(n.damage)
	}
	return syncErr
}

func (n *Node) readWatch() error {
	n.feeding.Lock()
	defer n.feeding.Unlock()
	for _, cm := range n.watch.List() {
		if cm.ResourceVersion == n.version {
			break
		}
		feed, arrived, err := n.watch.Read()
		if !arrived {
			return err
		}
		n.version = cm.ResourceVersion
		n.take(feed)
	}
	return nil
}

func (n *Node) take(feed netpolicy.Feed) {
	if n.Use(feed); !feed.Pending {
		n.unsaved, n.damage = &feed, nil
	}
}

// catchUp gets the latest feed before a pod starts. A watch that has brought none may be backing off.
func (n *Node) catchUp(ctx context.Context) {
	if len(n.watch.List()) > 0 {
		// The loop reports a feed that cannot be read.
		_ = n.readWatch()
		return
	}
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	feed, err := nodefeed.Fetch[netpolicy.Feed](ctx, n.Client, nodefeed.Policy, n.Name)
	n.feeding.Lock()
	defer n.feeding.Unlock()
	if err == nil && n.version == "" {
		n.take(feed)
		n.changed.Pull()
	}
	// A leader that lets the node read a feed also writes one. That of an earlier version does neither.
	n.Expect(apierrors.IsNotFound(err))
}

func (n *Node) load() error {
	data, err := os.ReadFile(n.Store)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var feed netpolicy.Feed
	if err == nil {
		err = json.Unmarshal(data, &feed)
	}
	if err != nil {
		return fmt.Errorf("knows no policies until a controller answers, as %s cannot be read: %w", n.Store, err)
	}
	n.Use(feed)
	return nil
}

func (n *Node) save() error {
	n.feeding.Lock()
	feed := n.unsaved
	n.feeding.Unlock()
	if feed == nil {
		return nil
	}
	data, err := json.Marshal(feed)
	if err == nil {
		_, err = durable.Update(n.Store, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("keep the network policies for the next start: %w", err)
	}
	n.feeding.Lock()
	defer n.feeding.Unlock()
	if n.unsaved == feed {
		n.unsaved = nil
	}
	return nil
}

func listen(ctx context.Context, socket string) (net.Listener, error) {
	dir := filepath.Dir(socket)
	// The directory keeps others out from the start, whatever the umask.
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700), os.RemoveAll(socket)); err != nil {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "unix", socket)
}

func (n *Node) serve(ctx context.Context, listener net.Listener) {
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			answering.Go(func() { n.answer(ctx, conn) })
		} else {
			supervise.NewTrigger().Await(ctx, time.Second)
		}
	}
}

func (n *Node) answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var request attach.Request
	err := json.NewDecoder(conn).Decode(&request)
	if err == nil {
		n.catchUp(ctx)
		err = n.awaitFirstPolicy(ctx, request)
	}
	if err == nil {
		err = n.Admit(ctx, request)
	}
	var reply attach.Reply
	if err != nil {
		reply.Error = err.Error()
	}
	// Without an answer the plugin fails, and the kubelet tries again.
	_ = json.NewEncoder(conn).Encode(reply)
}
