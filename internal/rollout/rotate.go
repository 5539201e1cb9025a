package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/pki/rotation"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Rotator is a Node whose authorities can be replaced.
type Rotator interface {
	// StoredRotation returns the one that is under way, or nil.
	StoredRotation(context.Context) (*rotation.Plan, error)
	// NewRotation has a controller with that config make one. It changes nothing.
	NewRotation(ctx context.Context, config []byte, own *rotation.KeyPair) (rotation.Plan, error)
	RotationReached(context.Context, rotation.Plan) (rotation.Phase, error)
	// StoreRotation has the daemon's next start take the plan's phase.
	StoreRotation(context.Context, rotation.Plan) error
	// PurgeOldAuthority takes it out of the cluster's objects, and returns the number of tokens that went with it.
	PurgeOldAuthority(context.Context) (int, error)
	EndRotation(context.Context) error
}

// Rotation says how the authorities are to be replaced.
type Rotation struct {
	Until rotation.Phase
	// Own is the user's new authority, if there is one.
	Own *rotation.KeyPair
	// Confirm is called before a rotation begins, and ends the run with an error.
	Confirm func() error
}

// RotateCA begins a rotation or goes on with one, and returns the phase that all hosts have completed.
func (e *Engine) RotateCA(ctx context.Context, options Rotation) (rotation.Phase, error) {
	if e.cluster().Spec.Distribution == v1beta1.K3s {
		return 0, errors.New("the authorities of K3s are replaced with its own `k3s certificate rotate-ca`")
	}
	s := e.open(ctx, filter(e.cluster().Spec.Hosts, func(h v1beta1.Host) bool { return !h.Reset }), locked)
	defer s.close()
	r := &rotationRun{session: s, Rotation: options}
	err := r.run(s.ctx)
	if err != nil && r.begun {
		err = errors.Join(err, errors.New("the rotation is unfinished; run `atoll cluster rotate-ca` again to go on"))
	}
	return r.plan.Phase, s.explain(err)
}

type rotationRun struct {
	*session
	Rotation
	controllers, workers []*HostFacts
	plan                 rotation.Plan
	begun                bool
}

func (r *rotationRun) on(h *HostFacts) Rotator {
	rotator, _ := r.link(h).Node.(Rotator)
	return rotator
}

func (r *rotationRun) run(ctx context.Context) error {
	if err := r.survey(ctx); err != nil {
		return err
	}
	if err := r.findPlan(ctx); err != nil {
		return err
	}
	first, stopped := rotation.Trust, r.plan.OldExpired(time.Now()) && !r.allSigned(ctx)
	if stopped {
		r.Report.Notice("", "an authority has expired, so the cluster is down, and all phases are taken at once")
		first, r.Until = rotation.Retire, rotation.Retire
	} else if err := r.wake(ctx); err != nil {
		return err
	}
	if err := r.checkWhole(ctx, stopped); err != nil {
		return err
	}
	if !r.begun {
		if err := r.Confirm(); err != nil {
			return err
		}
	}
	for phase := first; phase <= r.Until; phase++ {
		r.plan.Phase, r.begun = phase, true
		if err := r.takePhase(ctx, stopped); err != nil {
			return err
		}
	}
	if r.Until < rotation.Retire {
		return nil
	}
	return r.finish(ctx)
}

// allSigned reports whether no host depends on the old authorities any more.
func (r *rotationRun) allSigned(ctx context.Context) bool {
	return !slices.ContainsFunc(slices.Concat(r.controllers, r.workers), func(h *HostFacts) bool {
		phase, err := r.on(h).RotationReached(ctx, r.plan.ForWorker())
		return err != nil || phase < rotation.Sign
	})
}

// survey refuses to go on unless every host is a member: one that is left out would be locked out.
func (r *rotationRun) survey(ctx context.Context) error {
	hosts := r.observeHosts(ctx, r.observeInstallation)
	problems := checkOwnership(hosts, r.cluster().Metadata.Name, r.RenamedFrom)
	for _, h := range hosts {
		switch {
		case h.Unreachable != nil:
			problems = append(problems, problem(h, "", "%v\nevery host must take part; bring it back, or remove it from the cluster first", h.Unreachable))
		case !h.Installed.Member || !h.Installed.Service:
			problems = append(problems, problem(h, "", "it does not run in the cluster as a service; run `atoll cluster apply` first"))
		case r.on(h) == nil:
			problems = append(problems, problem(h, "", "its distribution's authorities cannot be replaced"))
		}
	}
	r.controllers, r.workers = filter(hosts, (*HostFacts).holdsCluster), filter(hosts, func(h *HostFacts) bool { return !h.holdsCluster() })
	if len(problems) == 0 && len(r.controllers) == 0 {
		problems = append(problems, &Problem{Message: "no host in the file is a controller of the cluster"})
	}
	if len(problems) > 0 {
		return r.refusal(problems)
	}
	return ctx.Err()
}

func (r *rotationRun) findPlan(ctx context.Context) (err error) {
	for _, h := range r.controllers {
		stored, err := r.on(h).StoredRotation(ctx)
		if err != nil {
			return onHost(h, err)
		}
		if stored == nil {
			continue
		}
		if r.Own != nil && !stored.Introduces(r.Own.Cert) {
			return errors.New("a rotation to another authority is under way; finish it without --ca-cert first")
		}
		r.plan, r.begun, r.Until = *stored, true, max(r.Until, stored.Phase)
		r.Report.Notice("", "going on with the rotation that was begun")
		return nil
	}
	first := r.controllers[0]
	r.plan, err = r.on(first).NewRotation(ctx, first.Installed.Setup.Config, r.Own)
	return onHost(first, err)
}

// wake starts what a run that was cut off has left stopped. No controller may be restarted while another is down.
func (r *rotationRun) wake(ctx context.Context) error {
	return r.eachHost(slices.Concat(r.controllers, r.workers), 0, func(h *HostFacts) error {
		r.Report.Looking(h.Label(), "waiting until it works")
		if !h.Installed.Running {
			if err := r.link(h).Start(ctx); err != nil {
				return err
			}
		}
		_, err := r.link(h).Await(ctx, r.WaitLimit)
		return err
	})
}

// checkWhole has each host show that it can take part, and looks for those that the file lacks.
func (r *rotationRun) checkWhole(ctx context.Context, stopped bool) error {
	hosts := slices.Concat(r.controllers, r.workers)
	if err := r.eachHost(hosts, r.limit(), func(h *HostFacts) error {
		_, err := r.on(h).RotationReached(ctx, r.plan.ForWorker())
		return err
	}); err != nil || stopped {
		return err
	}
	cluster, err := r.observeCluster(ctx, r.controllers[0], &Facts{Config: r.controllers[0].Installed.Setup.Config})
	if err != nil {
		return onHost(r.controllers[0], err)
	}
	var strays []string
	for _, node := range cluster.Nodes {
		strays = append(strays, node.Name)
	}
	for _, member := range cluster.Members {
		strays = append(strays, member.Name)
	}
	strays = slices.DeleteFunc(strays, func(name string) bool {
		return slices.ContainsFunc(hosts, func(h *HostFacts) bool { return h.Name() == name })
	})
	if slices.Sort(strays); len(strays) > 0 {
		return fmt.Errorf("the cluster also has %s, which would be locked out; list every host in the file, or remove those from the cluster first", strings.Join(slices.Compact(strays), ", "))
	}
	return nil
}

// eachHost begins no more hosts after a failure.
func (r *rotationRun) eachHost(hosts []*HostFacts, atOnce int, step func(*HostFacts) error) error {
	var failed atomic.Bool
	return each(hosts, atOnce, func(h *HostFacts) error {
		if failed.Load() {
			return nil
		}
		defer r.Report.Idle(h.Label(), "")
		err := step(h)
		failed.CompareAndSwap(false, err != nil)
		return onHost(h, err)
	})
}

func (r *rotationRun) takePhase(ctx context.Context, stopped bool) error {
	controllersAtOnce := 1
	if stopped {
		// None works before a majority has the new authority.
		controllersAtOnce = 0
	}
	// Every controller has the plan before any acts on it, so that losing one never loses the new keys.
	if r.plan.Phase == rotation.Trust || stopped {
		waiting := r.plan
		waiting.Phase = rotation.NotBegun
		if err := r.eachHost(r.controllers, 1, func(h *HostFacts) error { return r.on(h).StoreRotation(ctx, waiting) }); err != nil {
			return err
		}
	}
	if err := r.eachHost(r.controllers, controllersAtOnce, func(h *HostFacts) error { return r.advance(ctx, h, r.plan) }); err != nil {
		return err
	}
	workersAtOnce := r.cluster().Spec.Options.Concurrency.WorkersAtOnce(len(r.workers))
	return r.eachHost(r.workers, workersAtOnce, func(h *HostFacts) error { return r.advance(ctx, h, r.plan.ForWorker()) })
}

func (r *rotationRun) advance(ctx context.Context, h *HostFacts, plan rotation.Plan) error {
	l, rotator := r.link(h), r.on(h)
	reached := func(ctx context.Context) error {
		phase, err := rotator.RotationReached(ctx, plan.ForWorker())
		if err == nil && phase < plan.Phase {
			return errors.New("it has no certificates from the new authority yet; `atoll status` on the host says why")
		}
		return err
	}
	if reached(ctx) == nil {
		if !h.Installed.Running {
			return l.Start(ctx)
		}
		return nil
	}
	r.Report.Doing(h.Label(), "restarting for the phase "+plan.Phase.String())
	if err := rotator.StoreRotation(ctx, plan); err != nil {
		return err
	}
	if err := l.Stop(ctx); err != nil {
		return err
	}
	if err := l.Start(ctx); err != nil {
		return err
	}
	if _, err := l.Await(ctx, r.WaitLimit); err != nil {
		return err
	}
	return kube.Until(ctx, r.WaitLimit, reached)
}

// finish ends the rotation on the controllers last, as they tell a later run that it was under way.
func (r *rotationRun) finish(ctx context.Context) error {
	first := r.controllers[0]
	var ended int
	if err := kube.Until(ctx, r.WaitLimit, func(ctx context.Context) (err error) {
		ended, err = r.on(first).PurgeOldAuthority(ctx)
		return err
	}); err != nil {
		return onHost(first, err)
	}
	if ended > 0 {
		r.Report.Notice("", fmt.Sprintf("the join tokens carried the old authority, and were invalidated (%d)", ended))
	}
	return r.eachHost(slices.Concat(r.workers, r.controllers), 1, func(h *HostFacts) error { return r.on(h).EndRotation(ctx) })
}
