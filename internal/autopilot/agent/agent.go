// Package agent carries out the leader's orders on one host. What it has done shows in the host's files, so it goes on after any restart.
package agent

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/swap"
	"atoll.dev/atoll/internal/trial"
	"atoll.dev/atoll/internal/version"
)

const (
	name         = "update-agent"
	busyInterval = 250 * time.Millisecond
	// The report is written again this often, as its object may have been made anew.
	idleInterval = time.Minute
)

// Platform is this host's, as plans name it.
const Platform = runtime.GOOS + "-" + runtime.GOARCH

// Labels are those that a kubelet would give this host.
func Labels(hostname string) map[string]string {
	return map[string]string{corev1.LabelHostname: fmt.Sprintf("%.63s", hostname), corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH}
}

// Agent is one host's.
type Agent struct {
	Host order.Host
	// Client fails at once while no controller answers, and Watcher waits for one.
	Client, Watcher kubernetes.Interface
	// Publish puts the report on the host's own object.
	Publish  func(context.Context, order.Report) error
	Excludes []string

	Paths layout.Paths
	// Executable is empty for a daemon that cannot be started again as it was.
	Executable swap.Executable
	OnTrial    bool
	// Imported reports whether the runtime has the images of an archive. It is nil where atoll runs no runtime.
	Imported func(path string) bool

	group *supervise.Group
	wake  supervise.Trigger
	// failure is that of an order's task, which is not tried again.
	failure     order.Progress
	published   order.Report
	publishedAt time.Time
	download    *download
	hold        hold
}

// Start works until the group stops.
func (a *Agent) Start(g *supervise.Group) {
	a.group, a.wake = g, supervise.NewTrigger()
	feed := nodefeed.Watch[order.Order](g, a.Watcher, a.Host.Topic(), a.Host.Name)
	feed.Notify(g, a.wake)
	g.Go(func(ctx context.Context) {
		defer g.Health.Forget(name)
		defer a.hold.end()
		defer a.stopDownload()
		for failures := 0; ctx.Err() == nil; {
			wait := idleInterval
			o, ordered, err := feed.Read()
			switch {
			case ordered && len(o.Tasks) > 0:
				wait, err = busyInterval, a.report(ctx, a.obey(ctx, o))
			case feed.Synced():
				err = errors.Join(err, a.clearAway(order.Order{}), a.report(ctx, order.Progress{}))
			default:
				// A watch that finds nothing wakes nobody.
				wait = busyInterval
			}
			// A Node registers a moment after its daemon has started.
			if failures++; err == nil {
				failures = 0
			} else {
				wait = min(time.Duration(failures)*busyInterval, 5*time.Second)
			}
			if failures < 20 {
				err = nil
			}
			g.Health.Report(name, health.Warning(err))
			a.wake.Await(ctx, wait)
		}
	})
}

// confirm asks for the order past the watch, which may be behind.
func (a *Agent) confirm(ctx context.Context) (order.Order, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return nodefeed.Fetch[order.Order](ctx, a.Client, a.Host.Topic(), a.Host.Name)
}

func (a *Agent) report(ctx context.Context, p order.Progress) error {
	r := order.Report{Version: version.Atoll(), Platform: Platform, Excludes: a.Excludes, Progress: p}
	if last := a.Executable.Last(); a.OnTrial && last.Verdict != swap.Committed && last.From != "" {
		r.Version, r.Trying = last.From, r.Version
	}
	if reflect.DeepEqual(r, a.published) && time.Since(a.publishedAt) < idleInterval {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := a.Publish(ctx, r); err != nil {
		return fmt.Errorf("plans cannot see this host: %w", err)
	}
	a.published, a.publishedAt = r, time.Now()
	return nil
}

// obey takes the next step of an order, and says how that stands.
func (a *Agent) obey(ctx context.Context, o order.Order) order.Progress {
	if a.failure.Plan == o.Plan {
		return a.failure
	}
	task, phase, message := a.step(ctx, o)
	p := order.Progress{Plan: o.Plan, Command: task.Command, Phase: phase, Message: message, Held: a.hold.follow(o.Hold, a.Paths)}
	if phase == order.Failed {
		a.failure = p
		a.group.Log.Warn("the update has failed: "+message, "component", name)
	}
	return p
}

func (a *Agent) step(ctx context.Context, o order.Order) (order.Task, order.Phase, string) {
	first := o.Tasks[0]
	if phase, message, begun := a.outcome(ctx, o, first); begun {
		return first, phase, message
	}
	if err := a.clearAway(o); err != nil {
		return first, order.Failed, err.Error()
	}
	for _, task := range o.Tasks {
		if done, message, err := a.stage(o, task); err != nil {
			return task, order.Failed, err.Error()
		} else if !done {
			return task, order.Fetching, message
		}
	}
	if !o.Go {
		return first, order.Fetched, ""
	}
	a.hold.end()
	working := order.Progress{Plan: o.Plan, Command: first.Command, Phase: order.Working}
	// No host goes down without the leader knowing, nor for an order that was withdrawn.
	if now, err := a.confirm(ctx); err != nil || !now.Go || len(now.Tasks) == 0 || now.ID(now.Tasks[0]) != o.ID(first) || a.report(ctx, working) != nil {
		return first, order.Fetched, ""
	}
	if err := a.begin(ctx, o, first); err != nil && ctx.Err() == nil && a.Executable.Last().ID != o.ID(first) {
		return first, order.Failed, err.Error()
	}
	return first, order.Working, ""
}

func (a *Agent) daemon() trial.Daemon { return trial.Daemon{Socket: a.Paths.StatusSocket} }

func (a *Agent) begin(ctx context.Context, o order.Order, t order.Task) error {
	if t.Version == "" {
		return a.placeArchive(o, t)
	}
	if !t.Force {
		// The host may have been updated otherwise since the plan started.
		running, _ := version.Parse(version.Atoll())
		target, err := version.Parse(t.Version)
		if err := errors.Join(err, version.CheckStep(running, target)); err != nil {
			return err
		}
	}
	_, err := a.daemon().Begin(ctx, o.ID(t), a.stagedPath(o, t), time.Duration(t.TrialSeconds)*time.Second)
	return err
}

// outcome tells of a task that has begun.
func (a *Agent) outcome(ctx context.Context, o order.Order, t order.Task) (phase order.Phase, message string, begun bool) {
	if t.Version == "" && o.Go {
		return a.archiveOutcome(o, t)
	}
	r := a.Executable.Last()
	if a.Executable == "" || r.ID != o.ID(t) {
		return order.Fetching, "waiting for the trial of " + r.To + " to end", a.OnTrial
	}
	switch err := a.daemon().Outcome(ctx, r); {
	case errors.Is(err, trial.ErrUnsettled):
		return order.Working, err.Error(), true
	case err != nil:
		return order.Failed, err.Error(), true
	}
	return order.Done, "", true
}
