package node

import (
	"context"
	"os"
	"slices"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/status"
)

// serveStatus opens the status socket. d.status must not change afterwards.
func (d *daemon) serveStatus(ctx context.Context) error {
	paths := d.Worker.Paths
	listener, err := status.Listen(ctx, paths.StatusSocket)
	if err != nil {
		return err
	}
	d.group.Go(func(ctx context.Context) {
		server := status.Server{
			Current: d.currentStatus, Tracker: d.group.Health, Backup: d.takeBackup, StartOver: func() { d.group.StartOver("a command asked for it") },
		}
		if err := server.Serve(ctx, listener); err != nil {
			d.group.Fail(err)
		}
	})
	d.group.OnStop(func() { _, _ = os.Remove(paths.RuntimeConfig()), os.Remove(paths.RunningConfig()) })
	d.watchCertificates()
	d.serveMetrics()
	return status.Advertise(d.status.K0sVars)
}

func (d *daemon) currentStatus(ctx context.Context) status.Status {
	s := d.status
	if w := d.running.Load(); w != nil {
		err := w.ProbeAPI(ctx)
		if s.WorkerToAPIConnectionStatus.Success = err == nil; err != nil {
			s.WorkerToAPIConnectionStatus.Message = err.Error()
		}
	} else if s.Workloads {
		s.WorkerToAPIConnectionStatus.Message = "the node has not started yet"
	}
	if backups := d.backups.Load(); backups != nil {
		s.LastBackup = backups.Last()
	}
	s.Problems, s.Warnings = d.group.Health.Problems(), d.group.Health.Warnings()
	if len(s.Problems) > 1 {
		s.Problems = slices.DeleteFunc(s.Problems, func(p health.Problem) bool { return p.Component == startupComponent })
	}
	return s
}
