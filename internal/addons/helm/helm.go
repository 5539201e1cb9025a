// Package helm keeps a Helm release for each Chart object, and a Chart object for each chart in the config.
package helm

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/supervise"
)

const (
	// Archives on disk are looked at this often, while there are charts.
	pollInterval = 5 * time.Second
	// Releases that nothing has changed are checked this often.
	resyncInterval = 10 * time.Minute
	requestTimeout = time.Minute
)

// Records is a cache of the controllers' records.
type Records interface {
	Synced() bool
	List() []*corev1.ConfigMap
	Notify(*supervise.Group, supervise.Trigger)
}

// Keeper runs on every controller.
type Keeper struct {
	// Controller is this one's name.
	Controller string
	Config     k0s.Helm
	PullPolicy k0s.PullPolicy
	// NoConfigFile says that Config is only the default.
	NoConfigFile bool
	// Confirm is nil unless all controllers follow one config. It reports whether Config is the newest.
	Confirm  func(context.Context) (bool, error)
	HelmHome string

	Client  kubernetes.Interface
	Objects dynamic.Interface
	// API has an administrator's rights.
	API     *rest.Config
	Records Records

	declared []declaration
	archives *archives
	store    store
}

func (k *Keeper) prepare() {
	k.declared, k.store = declarations(k.Config, k.PullPolicy), storeOf(k.Objects)
	k.archives = &archives{kitDir: charts.KitDir(k.HelmHome)}
}

// Start tells the other controllers of this one's charts until the group stops. It comes before Lead.
func (k *Keeper) Start(g *supervise.Group) {
	k.prepare()
	changed, every := supervise.NewTrigger(), time.Minute
	if len(k.declared) > 0 {
		every = pollInterval
	}
	k.Records.Notify(g, changed)
	g.Loop(supervise.Loop{Name: "helm-config", Needs: []string{component.APIServer}, Every: every, Trigger: changed, Run: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return k.state(ctx)
	}})
}

// Lead keeps the objects and releases for one term.
func (k *Keeper) Lead(g *supervise.Group) {
	api := &connection{config: k.API}
	t := k.newTerm(g.Log.With("component", component.Helm), api.open)
	g.OnStop(func() {
		t.finish()
		api.close()
	})
	crd.Notify(g, k.store, t.changed)
	k.Records.Notify(g, t.changed)
	g.Loop(supervise.Loop{Name: component.Helm, Needs: []string{component.APIServer}, Every: resyncInterval, Trigger: t.changed, Run: t.pass})
}

// term is the leader's memory. Only its loop touches it.
type term struct {
	*Keeper
	log  *slog.Logger
	open opener

	changed     supervise.Trigger
	poll        *time.Timer
	defined     bool
	confirmed   bool
	secretsKept map[uid]bool
	jobs        map[uid]*job
	running     sync.WaitGroup
}

func (k *Keeper) newTerm(log *slog.Logger, open opener) *term {
	t := &term{Keeper: k, log: log, open: open, changed: supervise.NewTrigger(), secretsKept: map[uid]bool{}, jobs: map[uid]*job{}}
	t.poll = time.AfterFunc(pollInterval, t.changed.Pull)
	return t
}

// finish waits for the jobs, which end with the loop's context.
func (t *term) finish() {
	t.poll.Stop()
	t.running.Wait()
}
