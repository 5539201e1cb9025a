package autopilot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/supervise"
)

// While a plan is active, its hosts are looked at this often.
const roundInterval = 500 * time.Millisecond

// Pilot runs plans for one term of the leader.
type Pilot struct {
	// Name is this controller's.
	Name  string
	API   *kube.Client
	Nodes *kubewatch.Cache[*corev1.Node]
	// Serves fails unless the API server at a host:port is ready.
	Serves func(ctx context.Context, server string) error
	// Backup takes one on this controller, and returns its path.
	Backup func(context.Context) (string, error)

	defined bool
	wake    supervise.Trigger
	chores  *chores
	// sent is nil until this term has written the orders once.
	sent map[order.Host]order.Order
}

// Start works until the group stops.
func (p *Pilot) Start(g *supervise.Group) {
	p.wake = supervise.NewTrigger()
	p.chores = newChores(p.wake)
	g.OnStop(func() { p.chores.keep("", nil, nil) })
	crd.Notify(g, p.resources().Plans.Objects(), p.wake)
	g.Loop(supervise.Loop{Name: component.Autopilot, Needs: []string{component.APIServer}, Every: time.Minute, Trigger: p.wake, Run: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		// A conflict is an edit, which brings the next round.
		if err := p.run(ctx); !apierrors.IsConflict(err) {
			return err
		}
		return nil
	}})
}

func (p *Pilot) resources() Resources { return ResourcesOf(p.API.Dynamic) }

func (p *Pilot) run(ctx context.Context) error {
	plan, err := p.load(ctx)
	if err != nil {
		return err
	}
	r := &round{plan: plan, leader: p.Name, finished: p.chores.finished(plan.UID), serves: func(c Member) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return p.Serves(ctx, c.API)
	}}
	if needsRound(plan) {
		if r.site, err = Survey(ctx, p.API); err != nil {
			return err
		}
		if err := p.decide(ctx, r); err != nil {
			return err
		}
	}
	if r.active() {
		time.AfterFunc(roundInterval, p.wake.Pull)
	}
	// Only what the status says is acted on, so a leader that has lost its place gets no further.
	p.chores.keep(plan.UID, r.chores, func(ctx context.Context, c chore) (string, error) { return p.perform(ctx, r, c) })
	return errors.Join(p.reopen(ctx, r), p.send(ctx, r.orders()))
}

// needsRound is false for no plan, and for one that has ended and is as it was left.
func needsRound(plan *v1beta2.Plan) bool {
	status := &plan.Status
	if status.Started == nil {
		return plan.UID != "" && status.State == ""
	}
	edited := plan.Generation != status.Started.Generation && !slices.Contains(status.Notices, editedNotice)
	return edited || (&round{plan: plan, entries: Site{}.entries(status)}).active()
}

// load returns the plan that runs, or an empty one, and tells the others that they do not.
func (p *Pilot) load(ctx context.Context) (*v1beta2.Plan, error) {
	if !p.defined {
		if err := p.resources().Define(ctx); err != nil {
			return nil, err
		}
		p.defined = true
	}
	plans, err := p.resources().Plans.List(ctx)
	if apierrors.IsNotFound(err) {
		// The definition is not served yet, or was deleted.
		p.defined = false
		return nil, health.ErrStarting
	}
	running := &v1beta2.Plan{}
	for _, plan := range plans {
		if plan.Name == v1beta2.PlanName && plan.DeletionTimestamp == nil {
			running = plan
		} else if plan.Name != v1beta2.PlanName && plan.Status.State == "" {
			plan.Status.State, plan.Status.Description = v1beta2.Warning, "only the plan named autopilot runs; apply this one under that name"
			if failure := p.resources().Plans.SaveStatus(ctx, plan); !apierrors.IsNotFound(failure) {
				err = errors.Join(err, failure)
			}
		}
	}
	return running, err
}

func (p *Pilot) decide(ctx context.Context, r *round) error {
	before, _ := json.Marshal(r.plan.Status)
	if r.plan.Status.Started == nil {
		if err := start(r.plan, r.site, func(minor int) ([]string, error) { return p.API.RemovedInUse(ctx, minor) }); err != nil {
			return fmt.Errorf("cannot check the plan: %w", err)
		}
	}
	r.advance()
	if after, _ := json.Marshal(r.plan.Status); slices.Equal(before, after) {
		return nil
	}
	return p.resources().Plans.SaveStatus(ctx, r.plan)
}

// send writes the orders that have changed, and withdraws the rest.
func (p *Pilot) send(ctx context.Context, orders map[order.Host]order.Order) error {
	names := map[nodefeed.Topic][]string{nodefeed.Update: nil, nodefeed.ControllerUpdate: nil}
	for host, o := range orders {
		o.Hold = p.chores.hold(host)
		orders[host], names[host.Topic()] = o, append(names[host.Topic()], host.Name)
	}
	if reflect.DeepEqual(orders, p.sent) {
		return nil
	}
	sent := p.sent
	p.sent = nil
	for topic, hosts := range names {
		if err := nodefeed.Withdraw(ctx, p.API, topic, hosts...); err != nil {
			return err
		}
	}
	for host, o := range orders {
		if reflect.DeepEqual(o, sent[host]) {
			continue
		}
		if err := nodefeed.Write(ctx, p.API, host.Topic(), host.Name, o); err != nil {
			return err
		}
	}
	p.sent = orders
	return nil
}

// StopAfterRestore ends the plan that a backup holds. The backup may have been restored to undo that very update.
func StopAfterRestore(ctx context.Context, api *kube.Client) error {
	if err := errors.Join(nodefeed.Withdraw(ctx, api, nodefeed.Update), nodefeed.Withdraw(ctx, api, nodefeed.ControllerUpdate)); err != nil {
		return err
	}
	plans := ResourcesOf(api.Dynamic).Plans
	plan, err := plans.Get(ctx, v1beta2.PlanName)
	if apierrors.IsNotFound(err) || err == nil && !needsRound(plan) {
		return nil
	} else if err != nil {
		return err
	}
	for _, e := range (Site{}).entries(&plan.Status) {
		if e.unfinished() {
			e.set(v1beta2.SignalPending, "", "")
		}
	}
	plan.Status.State, plan.Status.Description = v1beta2.ApplyFailed, "the cluster was restored from a backup; to go on, delete the plan and apply it again"
	return plans.SaveStatus(ctx, plan)
}
