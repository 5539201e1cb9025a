// Package fleet is the manager: the program that turns ClusterDeployments into clusters, and keeps them so.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/control"
	"atoll.dev/atoll/internal/fleet/deployment"
	"atoll.dev/atoll/internal/fleet/infra/existing"
	"atoll.dev/atoll/internal/fleet/infra/proxmox"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/fleet/services"
	"atoll.dev/atoll/internal/fleet/stock"
	"atoll.dev/atoll/internal/fleet/templates"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/rollout/atoll"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Options are the manager's.
type Options struct {
	Paths layout.Paths
	// Controller is the name of the one that it runs on. Of several managers, one works.
	Controller string
	Period     time.Duration
	Atoll      atoll.Driver
	Log        *slog.Logger
}

// Run works until ctx ends, or another manager has taken over.
func Run(ctx context.Context, o Options) error {
	runtimelog.SetLogger(logr.FromSlogHandler(troubleOnly{o.Log.Handler()}))
	config, err := clientcmd.BuildConfigFromFlags("", o.Paths.AdminKubeconfig())
	if err != nil {
		return err
	}
	config.QPS, config.UserAgent = -1, "atoll-fleet"
	own, ownErr := kube.ForConfig(config)
	direct, err := client.New(config, client.Options{Scheme: objects.Scheme()})
	if err := errors.Join(ownErr, err); err != nil {
		return err
	}
	var seed objects.Seed
	if err := kube.Until(ctx, time.Minute, func(ctx context.Context) (err error) {
		if err = furnish(ctx, own, direct, true); err == nil {
			seed, err = objects.LoadSeed(ctx, direct)
		}
		return err
	}); err != nil {
		return err
	}
	m, err := manager.New(config, manager.Options{
		Scheme: direct.Scheme(), Metrics: server.Options{BindAddress: "0"},
		Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		// A cache of these would hold all of the cluster's.
		Client: client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}, &corev1.ConfigMap{}}}},
		// The identity outlives a restart, so a manager need not wait for its own old lease.
		LeaderElection: true, LeaseDuration: new(time.Minute), RenewDeadline: new(40 * time.Second), RetryPeriod: new(10 * time.Second),
		LeaderElectionResourceLockInterface: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "atoll-fleet"}, Client: own.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: o.Controller},
		},
		GracefulShutdownTimeout: new(5 * time.Second),
	})
	if err != nil {
		return err
	}
	// Each repair gets its own Event.
	events := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: 200, QPS: 1, MaxEvents: 100}))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: own.CoreV1().Events("")})
	api := objects.API{Client: m.GetClient(), Fresh: direct, Log: o.Log, Period: o.Period, Events: events.NewRecorder(direct.Scheme(), corev1.EventSource{Component: "fleet"})}
	library := templates.Library{API: api, Stock: &stock.Stock{Dir: o.Paths.Kits()}}
	if err := errors.Join(
		templates.Judge{Library: library, Own: config}.Start(m),
		(&deployment.Keeper{Library: library, Check: checker(o.Atoll)}).Start(m),
		services.Installer{Library: library}.Start(m),
		(&control.Plane{API: api, Seed: seed, Stock: library.Stock, Atoll: o.Atoll, Backups: filepath.Join(o.Paths.Backups(), "fleet")}).Start(m),
		(&proxmox.Provider{API: api, Seed: seed}).Start(m),
		existing.Start(api, m),
		m.Add(manager.RunnableFunc(func(ctx context.Context) error { return keepFurnished(ctx, o, own, direct) })),
	); err != nil {
		return err
	}
	return m.Start(ctx)
}

func checker(driver atoll.Driver) func(*v1alpha1.Cluster, []v1alpha1.Make) error {
	providers := map[string]func(v1alpha1.Make) error{proxmox.Name: proxmox.Check, existing.Name: existing.Check}
	return func(cluster *v1alpha1.Cluster, makes []v1alpha1.Make) error {
		for _, made := range makes {
			if check := providers[made.Provider]; check != nil {
				if err := check(made); err != nil {
					return fmt.Errorf("for a %s: %w", made.Role, err)
				}
			}
		}
		return bootstrap.Check(driver, cluster, makes)
	}
}

// troubleOnly drops controller-runtime's account of its own start.
type troubleOnly struct{ slog.Handler }

func (troubleOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (h troubleOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return troubleOnly{h.Handler.WithAttrs(attrs)}
}
