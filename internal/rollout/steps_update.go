package rollout

import (
	"context"
	"errors"
	"fmt"

	"atoll.dev/atoll/internal/rollout/kube"
)

func (r *run) backUp(ctx context.Context) error {
	serving := r.plan.hosts(func(h *HostPlan) bool { return h.Serves && !h.Reset })
	if len(serving) == 0 {
		return nil
	}
	h := serving[0]
	r.Report.Doing(h.Label(), "taking a backup")
	path, err := r.link(h.HostFacts).BackUpInPlace(ctx)
	if err != nil && r.Force && ctx.Err() == nil {
		r.Report.Notice(h.Label(), "going on by force, although the backup has failed: "+err.Error())
		r.Report.Idle(h.Label(), "")
		return nil
	} else if err != nil {
		return onHost(h.HostFacts, fmt.Errorf("no executable is replaced without a backup: %w\n--force goes on without one", err))
	}
	r.Report.Idle(h.Label(), "backed up to "+path)
	return nil
}

// awaitOtherControllers keeps a controller's update from being the second failure.
func (r *run) awaitOtherControllers(ctx context.Context, h *HostPlan) error {
	others := r.plan.hosts(func(other *HostPlan) bool {
		return other != h && other.staying() && other.IsController() && r.serves(other)
	})
	return each(others, 0, func(other *HostPlan) error {
		err := kube.Until(ctx, r.WaitLimit, func(ctx context.Context) error {
			api, err := r.link(other.HostFacts).client(ctx)
			if err != nil {
				return err
			}
			return api.Ping(ctx)
		})
		if err != nil {
			return fmt.Errorf("it is not updated while the controller %s is not ready: %w", other.Label(), err)
		}
		return nil
	})
}

// try has the host put the new executable on trial, with the config and the flags that the old one understands.
func (r *run) try(ctx context.Context, h *HostPlan) error {
	l := r.link(h.HostFacts)
	l.Use(h.K0sInstallPath)
	if !h.Installed.Guards {
		if err := l.CallOffTrial(ctx); err != nil {
			return err
		}
		if err := r.launch(ctx, h, "returning to the old executable"); err != nil {
			return err
		}
	}
	r.Report.Doing(h.Label(), "restarting, with the new executable on trial")
	r.setServing(h, false)
	rejection, err := l.Try(ctx, h.stagingPath(), r.WaitLimit)
	if err != nil {
		return err
	}
	troubles, err := l.Await(ctx, r.WaitLimit)
	r.setServing(h, err == nil && h.IsController())
	if r.tell(h.HostFacts, troubles); rejection == "" {
		return err
	}
	if err == nil {
		err = r.reopenIfDrained(ctx, h)
	}
	// Nothing has changed, so the next run has nothing to finish.
	if err == nil && !h.unfinished {
		h.Record.Pending = nil
		err = r.save(ctx, h)
	}
	return errors.Join(errors.New(rejection), err)
}

// replace brings a member's executable and settings up to date, and leaves its daemon running.
func (r *run) replace(ctx context.Context, h *HostPlan) error {
	l := r.link(h.HostFacts)
	if h.Action == Upgrade && h.IsController() {
		if err := r.awaitOtherControllers(ctx, h); err != nil {
			return errors.Join(err, r.reopenIfDrained(ctx, h))
		}
	}
	var err error
	switch {
	case h.Trial:
		if err = r.try(ctx, h); !h.Reconfigure {
			return err
		}
	case h.Installed.OnTrial && !h.Upload:
		err = l.CallOffTrial(ctx)
	default:
		err = r.swap(ctx, h)
	}
	if err == nil && h.Migrate {
		err = l.Migrate(ctx)
	}
	if err == nil {
		err = l.Install(ctx, h.Setup, "")
	}
	if err != nil {
		return err
	}
	return r.launch(ctx, h, "restarting")
}

// reopenIfDrained also counts the drain of a run that was cut off.
func (r *run) reopenIfDrained(ctx context.Context, h *HostPlan) error {
	if !h.Record.Pending.Drained {
		return nil
	}
	return r.reopen(ctx, h)
}
