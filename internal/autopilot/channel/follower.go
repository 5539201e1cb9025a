package channel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/version"
)

const (
	periodVariable = "K0S_UPDATE_PERIOD"
	tokenSecret    = "update-server-token"
	timeFormat     = "Mon 2006-01-02 15:04 MST"
)

// Cluster is what a server is told of this one.
type Cluster struct{ ID, Storage, Network string }

// Follower runs on the leading controller.
type Follower struct {
	Cluster Cluster
	API     *kube.Client

	period time.Duration
	wake   supervise.Trigger
	alarm  *time.Timer
}

// Period is the time between two checks of the periodic strategy.
func Period() (time.Duration, error) {
	text := os.Getenv(periodVariable)
	if text == "" {
		return 10 * time.Minute, nil
	}
	period, err := time.ParseDuration(text)
	if err != nil || period < time.Second {
		return 0, fmt.Errorf("%s: %q is not a second or more; write it like 10m", periodVariable, text)
	}
	return period, nil
}

func (f *Follower) resources() autopilot.Resources { return autopilot.ResourcesOf(f.API.Dynamic) }

// Start works until the group stops.
func (f *Follower) Start(g *supervise.Group) {
	f.wake = supervise.NewTrigger()
	f.alarm = time.AfterFunc(time.Hour, f.wake.Pull)
	g.OnStop(func() { f.alarm.Stop() })
	crd.Notify(g, f.resources().UpdateConfigs.Objects(), f.wake)
	g.Loop(supervise.Loop{Name: "update-configs", Needs: []string{component.APIServer, component.Autopilot}, Every: time.Minute, Trigger: f.wake, Run: f.run})
}

func (f *Follower) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	configs, err := f.resources().UpdateConfigs.List(ctx)
	if apierrors.IsNotFound(err) {
		return health.ErrStarting
	}
	var warnings []error
	next := time.Now().Add(time.Minute)
	for _, config := range configs {
		due, failure := f.follow(ctx, config)
		if !apierrors.IsConflict(failure) && !apierrors.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
		if !due.IsZero() && due.Before(next) {
			next = due
		}
		// Nobody may be looking at the object.
		if s := config.Status; s.State == v1beta2.Invalid || s.State == v1beta2.CheckFailed || s.State == v1beta2.Blocked {
			warnings = append(warnings, fmt.Errorf("the UpdateConfig %s brings no updates: %s", config.Name, s.Description))
		}
	}
	if f.alarm.Reset(max(time.Until(next), time.Second/2)); err != nil {
		return err
	}
	return health.Warning(errors.Join(warnings...))
}

// follow checks if that is due, and returns when it is due next.
func (f *Follower) follow(ctx context.Context, config *v1beta2.UpdateConfig) (next time.Time, err error) {
	if config.DeletionTimestamp != nil {
		return next, f.release(ctx, config)
	}
	before, status, now := config.Status, &config.Status, time.Now()
	schedule, invalid := config.Spec.Validate()
	var periodErr error
	f.period, periodErr = Period()
	if invalid = errors.Join(invalid, periodErr); invalid != nil {
		*status = v1beta2.UpdateStatus{State: v1beta2.Invalid, Description: strings.ReplaceAll(invalid.Error(), "\n", "; "), ObservedGeneration: config.Generation}
	} else {
		if status.ObservedGeneration != config.Generation || status.State == v1beta2.Invalid {
			*status = v1beta2.UpdateStatus{ObservedGeneration: config.Generation, Notices: schedule.Notices, LastChecked: new(metav1.NewTime(now).Rfc3339Copy())}
			status.State, status.Description = v1beta2.Waiting, "the first check is on "+schedule.Next(now).Format(timeFormat)
		}
		if due(schedule, f.period, *status, now) {
			if err := f.check(ctx, config, schedule, now); err != nil {
				return next, err
			}
		}
		if next = schedule.Next(now); schedule.Type == v1beta2.Periodic && status.LastChecked.Add(f.period).Before(next) {
			next = status.LastChecked.Add(f.period)
		}
	}
	if reflect.DeepEqual(before, *status) {
		return next, nil
	}
	return next, f.resources().UpdateConfigs.SaveStatus(ctx, config)
}

func due(schedule v1beta2.Schedule, period time.Duration, status v1beta2.UpdateStatus, now time.Time) bool {
	// A check in the future was made by a clock that was wrong.
	if status.LastChecked == nil || status.LastChecked.After(now.Add(time.Minute)) {
		return true
	}
	last := status.LastChecked.Time
	return schedule.OpenedSince(last, now) || schedule.Type == v1beta2.Periodic && (status.State == v1beta2.Waiting || now.Sub(last) >= period)
}

func (f *Follower) release(ctx context.Context, config *v1beta2.UpdateConfig) error {
	i := slices.Index(config.Finalizers, v1beta2.UpdateConfigFinalizer)
	if i < 0 {
		return nil
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/finalizers/%d","value":%q},{"op":"remove","path":"/metadata/finalizers/%[1]d"}]`, i, v1beta2.UpdateConfigFinalizer)
	_, err := f.resources().UpdateConfigs.Objects().Patch(ctx, config.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

// check puts the server's failure into the status, and returns only that of the cluster's own API.
func (f *Follower) check(ctx context.Context, config *v1beta2.UpdateConfig, schedule v1beta2.Schedule, now time.Time) error {
	site, err := autopilot.Survey(ctx, f.API)
	if err != nil {
		return err
	}
	last, err := f.resources().Plans.Get(ctx, v1beta2.PlanName)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	q := question{Cluster: f.Cluster, version: version.Atoll(), arch: runtime.GOARCH, controllers: len(site.Controllers)}
	if last != nil {
		q.lastUpdate = string(last.Status.State)
	}
	if secret, err := f.API.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, tokenSecret, metav1.GetOptions{}); err == nil {
		q.token = strings.TrimSpace(string(secret.Data["token"]))
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	status := &config.Status
	status.LastChecked = new(metav1.NewTime(now).Rfc3339Copy())
	o, err := q.ask(ctx, config.Spec, schedule.Type)
	if err != nil {
		status.State, status.Description = v1beta2.CheckFailed, err.Error()
		return ctx.Err()
	}
	commands, notices := o.commands(config.Spec.PlanSpec)
	status.Offered, status.Notices = o.version.String(), slices.Concat(schedule.Notices, notices)
	status.State, status.Description = judge(site.Behind(commands, o.version), commands, last, schedule, now)
	// A plan would be refused, and then stand in the way of the right one.
	if running, _ := version.Parse(q.version); status.State != v1beta2.UpToDate && o.version.Compare(running) > 0 {
		if err := version.CheckStep(running, o.version); err != nil {
			status.State, status.Description = v1beta2.Blocked, "the offer does not suit the cluster: "+err.Error()
		}
	}
	if status.State != v1beta2.Planned || last != nil && last.Status.State != v1beta2.Completed {
		return nil
	}
	return f.replacePlan(ctx, last, commands, now)
}

// judge returns Planned also for a plan that is still to be written.
func judge(behind bool, commands []v1beta2.Command, last *v1beta2.Plan, schedule v1beta2.Schedule, now time.Time) (v1beta2.UpdateState, string) {
	same := last != nil && reflect.DeepEqual(last.Spec.Commands, commands)
	onlyImages := !slices.ContainsFunc(commands, func(c v1beta2.Command) bool { return c.K0sUpdate != nil })
	unfinished := last != nil && last.Status.State != v1beta2.Completed
	running := unfinished && (last.Status.State.Running() || last.Status.State == "")
	switch {
	case running && same:
		return v1beta2.Planned, "`kubectl get plan` shows the progress"
	// Images leave a host's version as it is.
	case !behind, onlyImages && same && !unfinished:
		return v1beta2.UpToDate, ""
	case running:
		return v1beta2.Available, "another plan is running"
	case unfinished:
		return v1beta2.Blocked, fmt.Sprintf("the last plan has ended as %s, and no other is written until it is deleted", last.Status.State)
	case !schedule.Open(now):
		return v1beta2.Available, "the window opens on " + schedule.Next(now).Format(timeFormat)
	}
	return v1beta2.Planned, "`kubectl get plan` shows the progress"
}

func (f *Follower) replacePlan(ctx context.Context, last *v1beta2.Plan, commands []v1beta2.Command, now time.Time) error {
	plans := f.resources().Plans
	if last != nil {
		if err := plans.Objects().Delete(ctx, last.Name, *metav1.NewPreconditionDeleteOptions(string(last.UID))); err != nil {
			return err
		}
	}
	id := strconv.FormatInt(now.Unix(), 10)
	return plans.Create(ctx, &v1beta2.Plan{ObjectMeta: metav1.ObjectMeta{Name: v1beta2.PlanName}, Spec: v1beta2.PlanSpec{ID: id, Timestamp: id, Commands: commands}})
}
