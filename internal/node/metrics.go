package node

import (
	"context"
	"fmt"
	"net"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/metrics"
	"atoll.dev/atoll/internal/supervise"
)

// serveMetrics keeps trying a port that is taken: a node matters more than its metrics.
func (d *daemon) serveMetrics() {
	if d.MetricsAddress == "" {
		return
	}
	source := metrics.Source{Tracker: d.group.Health, PKI: d.Worker.Paths.PKI(), Backups: d.backupTimes}
	d.group.Loop(supervise.Loop{Name: "metrics", Every: 15 * time.Second, Run: func(ctx context.Context) error {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", d.MetricsAddress)
		if err == nil {
			d.group.Health.Report("metrics", nil)
			err = source.Serve(ctx, listener)
		}
		return health.Warning(fmt.Errorf("the daemon's metrics are not served; choose another --metrics-bind-address: %w", err))
	}})
}

func (d *daemon) backupTimes() map[string]time.Time {
	if backups := d.backups.Load(); backups != nil {
		return backups.Newest()
	}
	return nil
}
