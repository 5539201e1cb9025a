package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/swap"
	"atoll.dev/atoll/internal/trial"
	"atoll.dev/atoll/internal/version"
	"atoll.dev/atoll/internal/worker"
)

// identify tells the status which file the daemon is updated through.
func (o Options) identify(s *status.Status) error {
	if executable, guarded := trial.Guarded(); guarded {
		// The guard is the process that the init system knows, and the one to signal.
		s.Executable, s.OnTrial, s.Pid = string(executable), true, os.Getppid()
		return nil
	}
	s.Pid = os.Getpid()
	if o.Unrepeatable {
		return nil
	}
	path, err := swap.StartedBy()
	s.Executable = string(swap.At(path))
	return err
}

// guard carries out a pending trial. If the candidate passes, this process becomes it, and guard does not return.
func (o Options) guard(ctx context.Context, executable swap.Executable, inReach func(context.Context) bool) error {
	paths := o.Worker.Paths
	guard := trial.Guard{
		Executable: executable, Log: o.Log.With("component", "update"), Args: os.Args, InReach: inReach, Steady: 5 * time.Second,
		Components: func(ctx context.Context) (health.History, error) {
			return status.Components(ctx, paths.StatusSocket, 1)
		},
		Cleared: func() { awaitOrphans(paths) },
	}
	if !guard.Run(ctx) {
		return nil
	}
	// A signal that was caught now would be lost with this program.
	if signal.Reset(os.Interrupt, syscall.SIGTERM); ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("start %s: %w", executable, syscall.Exec(string(executable), os.Args, os.Environ()))
}

// awaitOrphans gives the children of a daemon that has crashed a moment to die, as the next one needs their ports.
func awaitOrphans(paths layout.Paths) {
	files, _ := filepath.Glob(paths.PIDFile("*"))
	deadline := time.Now().Add(5 * time.Second)
	for _, file := range files {
		pid, _ := os.ReadFile(file)
		for time.Now().Before(deadline) {
			if threads, _ := os.ReadDir("/proc/" + strings.TrimSpace(string(pid)) + "/task"); len(threads) < 2 {
				break
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
}

// watchUpdate keeps a trial, and the failure of the last one, in `status`.
func (d *daemon) watchUpdate() {
	executable := swap.Executable(d.status.Executable)
	if executable == "" {
		return
	}
	// One that is still pending now is one whose verdict the guard could not write.
	judged := executable.Last().ID
	d.group.Loop(supervise.Loop{Name: "update", Every: 10 * time.Second, Run: func(context.Context) error {
		switch r := executable.Last(); {
		case !d.status.OnTrial && r.Verdict == swap.Pending && r.ID != judged:
			// Whoever proposed it was cut off. At some later start it would come out of turn.
			d.group.StartOver(r.To + " is to be tried")
		case d.status.OnTrial:
			return health.Warning(fmt.Errorf("%s is on trial, and the host returns to %s unless it gets healthy", r.To, r.From))
		case r.Failure() != nil && r.From == version.Atoll():
			return health.Warning(errors.Join(r.Failure(), fmt.Errorf("the next update ends this warning, and so does deleting %s", executable.RecordFile())))
		}
		return nil
	}})
}

// reportNode lets a guard see that the kubelet on trial works. A Node stays Ready for a while without any.
func (d *daemon) reportNode(w *worker.Worker, since time.Time) {
	if d.status.OnTrial {
		d.group.Loop(supervise.Loop{Name: trial.NodeReport, Every: time.Second, Run: func(ctx context.Context) error { return w.CheckReported(ctx, since) }})
	}
}
