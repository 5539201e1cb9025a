package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/addons/metricsserver"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// metricsPart returns no process to try out: nothing waits for metrics.
func (s *parts) metricsPart() *part {
	return &part{
		name: component.MetricsServer,
		// It writes the controller's record, which holds these.
		differs: func(a, b *Plane) bool { return a.spec.Konnectivity != b.spec.Konnectivity },
		start: func(_ context.Context, p *Plane, g *supervise.Group) (*supervise.Process, error) {
			return nil, p.keepMetricsServer(g, s.nodes, s.records, s.afterRoles())
		},
	}
}

// metricsView is what decides whether the cluster has the metrics API.
type metricsView struct {
	metricsserver.Registry
	hasNodes    bool
	controllers []identity.Controller
}

// obstacle names a controller whose API server would find no metrics-server, and mark the API as unavailable for all.
func (v metricsView) obstacle() error {
	for _, c := range v.controllers {
		switch c.Metrics {
		case identity.MetricsOn:
		case identity.MetricsOff:
			return fmt.Errorf("the metrics API is off, because the controller %s runs no metrics-server; "+
				"update it, or give all controllers the same --disable-components", c.Name)
		default:
			return fmt.Errorf("the metrics API is off, because metrics-server fails on the controller %s; `atoll status` there says why", c.Name)
		}
	}
	return nil
}

func (p *Plane) metricsLoop(g *supervise.Group, name string, nodes *kubewatch.Cache[*corev1.Node], records *kubewatch.Cache[*corev1.ConfigMap],
	run func(context.Context, metricsView) error,
) error {
	config := p.credential("admin").REST()
	// Each write of the EndpointSlice would log that its type is deprecated.
	config.WarningHandler = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	changed := supervise.NewTrigger()
	nodes.Notify(g, changed)
	records.Notify(g, changed)
	g.Loop(supervise.Loop{Name: name, Needs: []string{component.APIServer}, Every: time.Minute, Trigger: changed, Run: func(ctx context.Context) error {
		if !nodes.Synced() || !records.Synced() {
			return health.ErrStarting
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		// The leader's loops report a damaged record.
		known, _ := identity.Decode(records.List())
		return run(ctx, metricsView{metricsserver.Registry{Client: client}, len(nodes.List()) > 0, known.Controllers})
	}})
	return nil
}

// keepMetricsServer runs the server while there are nodes to measure.
// Every controller withdraws the API, as the leader may be of a version that knows nothing of it.
func (p *Plane) keepMetricsServer(g *supervise.Group, nodes *kubewatch.Cache[*corev1.Node], records *kubewatch.Cache[*corev1.ConfigMap], before func(context.Context)) error {
	serving := g.Sub()
	g.OnStop(serving.Stop)
	var process *supervise.Process
	return p.metricsLoop(g, "resource-metrics", nodes, records, func(ctx context.Context, v metricsView) (err error) {
		wanted := v.hasNodes && !p.Disabled.Has(component.MetricsServer)
		if !v.hasNodes || v.obstacle() != nil {
			err = v.Withdraw(ctx)
		}
		if !slices.ContainsFunc(v.controllers, func(c identity.Controller) bool { return c.Metrics != identity.MetricsOff }) {
			err = errors.Join(err, v.WithdrawAccess(ctx))
		}
		if wanted && (process == nil || !process.Healthy()) {
			err = errors.Join(err, v.EnsureAccess(ctx))
		}
		if !wanted {
			serving.Stop()
			process = nil
		} else if process == nil {
			process = p.startMetricsServer(serving, before)
		}
		return err
	})
}

func (p *Plane) leadMetricsAPI(g *supervise.Group, nodes *kubewatch.Cache[*corev1.Node], records *kubewatch.Cache[*corev1.ConfigMap]) {
	if p.Disabled.Has(component.MetricsServer) {
		return
	}
	serves := p.probeMetrics()
	err := p.metricsLoop(g, "metrics-api", nodes, records, func(ctx context.Context, v metricsView) error {
		if !v.hasNodes {
			return nil
		}
		if err := v.obstacle(); err != nil {
			return health.Warning(err)
		}
		// The process reports its own failure.
		if serves(ctx) != nil {
			return health.ErrStarting
		}
		// During a rotation, this holds the old authority and the new.
		authorities, err := os.ReadFile(p.pki.CA().Cert)
		if err != nil {
			return err
		}
		return v.Publish(ctx, authorities, p.spec.MetricsServer.Patches)
	})
	if err != nil {
		g.Fail(err)
	}
}
