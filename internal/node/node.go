// Package node is the daemon: it claims the host, then runs a controller, a worker, or both.
package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"syscall"

	"atoll.dev/atoll/internal/backup/schedule"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/clock"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/pki/rotation"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/swap"
	"atoll.dev/atoll/internal/thrift"
	"atoll.dev/atoll/internal/version"
	"atoll.dev/atoll/internal/worker"
)

// Options are what both roles take.
type Options struct {
	Log *slog.Logger
	// Args is the command line as `status` shows it, without secrets.
	Args   []string
	Worker worker.Options
	// Token reads the join token. It is nil when none was given.
	Token           func() (token.Token, error)
	IgnorePreflight bool
	// MetricsAddress is the host:port of the daemon's metrics. Without one they are not served.
	MetricsAddress string
	// Unrepeatable says that the same command line would not start the same daemon again.
	Unrepeatable bool
}

// The start sequence as a whole is a component, so that `status` never calls a half-started node healthy.
const startupComponent = "startup"

type daemon struct {
	Options
	group *supervise.Group

	names
	status status.Status
	// running is set once the node has an identity to probe the API with.
	running atomic.Pointer[worker.Worker]
	// backups is set once a controller takes them.
	backups atomic.Pointer[schedule.Scheduler]
}

// role is what differs between a controller and a worker.
type role struct {
	checks preflight.Options
	start  func(context.Context, *daemon) error
	// inReach reports whether a daemon that works would have an API.
	inReach func(context.Context) bool
}

// run claims the host, starts the role, and keeps it running until ctx ends.
func run(ctx context.Context, o Options, r role) error {
	// Children inherit it, and under a stricter one containerd unpacks images that only root can enter.
	syscall.Umask(0o022)
	thrift.Start(thrift.OneCore)
	paths := o.Worker.Paths
	host := &daemon{Options: o, status: status.Status{Version: version.Atoll(), Args: o.Args, Workloads: r.checks.Worker, K0sVars: status.NewVars(paths)}}
	r.checks.DataDir = paths.Data
	if err := errors.Join(host.readNames(r.checks.Worker), host.preflight(r.checks), o.identify(&host.status)); err != nil {
		return err
	}
	lock, err := datadir.Claim(paths)
	if err != nil {
		return err
	}
	defer func() { lock.Release() }()

	for {
		if executable := swap.Executable(host.status.Executable); executable != "" && !host.status.OnTrial && executable.Unsettled() {
			lock.Release()
			if err := o.guard(ctx, executable, r.inReach); err != nil || ctx.Err() != nil {
				return err
			}
			again, err := datadir.Claim(paths)
			if err != nil {
				return err
			}
			lock = again
		}
		// Until the trial is over, the old executable must be able to take the data back.
		if !host.status.OnTrial {
			if err := lock.Migrate(paths); err != nil {
				return err
			}
		}
		d := &daemon{Options: o, names: host.names, status: host.status}
		d.status.K0sVars.InvocationID = rand.Text()
		if err = d.run(ctx, r.start); !errors.Is(err, supervise.ErrStartOver) {
			return err
		}
		o.Log.Warn(err.Error())
	}
}

func (d *daemon) run(ctx context.Context, start func(context.Context, *daemon) error) error {
	o, paths := d.Options, d.Worker.Paths
	if err := rotation.Host(paths.PKI()).Apply(); err != nil {
		return err
	}
	work, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d.group = supervise.NewGroup(o.Log, health.NewTracker(o.Log), paths.PIDFile, fail)
	defer d.group.Stop()
	o.Log.Info("starting", "version", version.Atoll(), "data", paths.Data)

	d.group.Health.Expect(startupComponent)
	d.watchClock(clock.Read)
	d.watchDisks()
	d.watchUpdate()
	err := start(work, d)
	if err != nil && errors.Is(context.Cause(work), supervise.ErrStartOver) {
		err = context.Cause(work)
	} else if err == nil {
		d.checkUnusedToken()
		d.group.Health.Forget(startupComponent)
		<-work.Done()
		err = context.Cause(work)
	}
	o.Log.Info("stopping; pods keep running")
	if ctx.Err() != nil || errors.Is(err, errInitialised) {
		return nil
	}
	return err
}

func (d *daemon) preflight(checks preflight.Options) error {
	report := preflight.Run(checks)
	for _, warning := range report.Warnings() {
		d.Log.Warn(warning.DisplayName + ": " + warning.Message)
	}
	err := report.Err()
	if err != nil && d.IgnorePreflight {
		d.Log.Warn("going on despite failed checks", "error", err)
		return nil
	} else if err != nil {
		return fmt.Errorf("%w\n--ignore-pre-flight-checks starts all the same", err)
	}
	return nil
}
