package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout/kube"
)

// begin records that a change is under way.
func (r *run) begin(ctx context.Context, h *HostPlan) error {
	if h.Record.Pending == nil {
		h.Record.Pending = &Pending{Marks: h.formerMarks(), Version: h.formerVersion()}
	}
	if !h.Installed.Member {
		h.Record.Restored = ""
	}
	h.Record.Pending.Hooks = h.hooksDue()
	h.Record.ConfigUnsent = h.Record.ConfigUnsent || r.plan.Blind && declaresLiveConfig(r.File) && h.getsNewConfig()
	h.Record.Cluster, h.Record.ClusterID = r.cluster().Metadata.Name, h.ClusterID()
	return r.save(ctx, h)
}

func (r *run) save(ctx context.Context, h *HostPlan) error {
	return writeRecord(ctx, r.link(h.HostFacts).conn, h.Record)
}

// settle ends a change: it brings the Node up to date, opens it again, runs the hooks that are due, and records whose the host is.
func (r *run) settle(ctx context.Context, h *HostPlan) error {
	name, pending := h.Name(), h.Record.Pending
	if h.RunsPods() && (!h.isNew() || h.Action == Restore) {
		if err := r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error {
			return api.Remark(ctx, name, h.formerMarks(), h.Setup.Marks)
		}); err != nil {
			return err
		}
	}
	if pending != nil && pending.Drained {
		if err := r.awaitNode(ctx, h); err != nil {
			return err
		}
		if err := r.uncordon(ctx, h, pending.WasCordoned); err != nil {
			return err
		}
	}
	for _, action := range h.hooksDue() {
		if err := r.hooks(ctx, h.HostFacts, action, v1beta1.After); err != nil {
			return err
		}
	}
	id, err := r.link(h.HostFacts).ClusterID(ctx)
	if err != nil {
		return err
	}
	h.Record.Cluster, h.Record.ClusterID, h.Record.Pending = r.cluster().Metadata.Name, id, nil
	return r.save(ctx, h)
}

// launch starts the daemon anew, and waits until it is healthy.
func (r *run) launch(ctx context.Context, h *HostPlan, activity string) error {
	l := r.link(h.HostFacts)
	r.Report.Doing(h.Label(), activity)
	r.setServing(h, false)
	if h.Installed.Service {
		if err := l.Stop(ctx); err != nil {
			return err
		}
	}
	if err := l.Start(ctx); err != nil {
		return err
	}
	troubles, err := l.Await(ctx, r.WaitLimit)
	r.tell(h.HostFacts, troubles)
	r.setServing(h, err == nil && h.IsController())
	return err
}

// enter brings a new host up. prepare returns how it is to start for the first time.
func (r *run) enter(ctx context.Context, h *HostPlan, activity string, prepare func() (first Setup, token string, err error)) error {
	l := r.link(h.HostFacts)
	if err := r.hooks(ctx, h.HostFacts, v1beta1.ActionInstall, v1beta1.Before); err != nil {
		return err
	}
	r.Report.Doing(h.Label(), "installing")
	if err := r.begin(ctx, h); err != nil {
		return err
	}
	if err := r.swap(ctx, h); err != nil {
		return err
	}
	first, token, err := prepare()
	if err != nil {
		return err
	}
	if err := l.Install(ctx, first, token); err != nil {
		return err
	}
	if err := r.launch(ctx, h, activity); err != nil {
		return err
	}
	// From here on the host needs no token, and one that loses its data waits for a new one rather than found a cluster.
	if err := l.Install(ctx, h.Setup, ""); err != nil {
		return err
	}
	if err := r.settle(ctx, h); err != nil {
		return err
	}
	r.Report.Idle(h.Label(), fmt.Sprintf("running as %s at %s (%s)", h.Name(), h.Address, h.AddressReason))
	return nil
}

func (r *run) found(ctx context.Context, h *HostPlan) error {
	if h.Action == Restore {
		return r.enter(ctx, h, "starting from the backup", func() (Setup, string, error) { return h.Setup, "", r.restore(ctx, h) })
	}
	return r.enter(ctx, h, "founding the cluster", func() (Setup, string, error) {
		place := placement(r.File, r.plan.Facts, h)
		place.Founds = true
		first, err := r.Driver.Setup(place)
		return first, "", err
	})
}

func (r *run) restore(ctx context.Context, h *HostPlan) error {
	r.Report.Doing(h.Label(), "restoring the backup")
	l := r.link(h.HostFacts)
	if h.Installed.Service {
		if err := l.Stop(ctx); err != nil {
			return err
		}
	}
	h.Record.Restored = r.backup.Digest
	if err := r.save(ctx, h); err != nil {
		return err
	}
	archive, err := r.Restore()
	if err != nil {
		return err
	}
	defer archive.Close()
	warnings, err := l.Restore(ctx, archive)
	r.tell(h.HostFacts, warnings)
	return err
}

func (r *run) join(ctx context.Context, h *HostPlan) (err error) {
	if h.OldNode != "" {
		if err := r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error { return api.DeleteNode(ctx, h.OldNode) }); err != nil {
			return err
		}
	}
	revoke := func(context.Context) error { return nil }
	defer func() {
		// Even after an interruption. A token that is missed here expires by itself.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		err = errors.Join(err, revoke(ctx))
	}()
	return r.enter(ctx, h, "joining", func() (Setup, string, error) {
		h.Record.Pending.Joining = true
		leader, err := r.leader()
		if err := errors.Join(err, r.save(ctx, h)); err != nil {
			return Setup{}, "", err
		}
		token, revokeIt, err := leader.Token(ctx, h.IsController(), r.WaitLimit+5*time.Minute)
		if err == nil {
			revoke = revokeIt
		}
		return h.Setup, token, err
	})
}

// restart brings a member up to date, whether or not its daemon runs.
func (r *run) restart(ctx context.Context, h *HostPlan) error {
	if h.Reset {
		return r.wakeLeaver(ctx, h)
	}
	if err := r.hooks(ctx, h.HostFacts, h.ownHooks(), v1beta1.Before); err != nil {
		return err
	}
	if err := r.begin(ctx, h); err != nil {
		return err
	}
	if h.Drain {
		if err := r.drainForUpgrade(ctx, h); err != nil {
			return err
		}
	}
	if err := r.replace(ctx, h); err != nil {
		return err
	}
	// The next host is not touched unless this one is as well as it was.
	if node, _ := r.plan.Facts.Cluster.node(h.Name()); node.Ready && r.cluster().Spec.Options.Wait.Enabled {
		if err := r.awaitNode(ctx, h); err != nil {
			return err
		}
	}
	if err := r.settle(ctx, h); err != nil {
		return err
	}
	r.Report.Idle(h.Label(), "restarted")
	return nil
}

// wakeLeaver starts a controller that is to leave, for its vote or for its data.
func (r *run) wakeLeaver(ctx context.Context, h *HostPlan) error {
	l := r.link(h.HostFacts)
	var err error
	if !h.Installed.Running {
		err = l.Start(ctx)
	}
	// If it has no vote any more, the others come up without it.
	if len(r.plan.hosts(func(other *HostPlan) bool { return other.staying() && other.holdsCluster() })) > 0 {
		return nil
	}
	if err == nil {
		_, err = l.Await(ctx, r.WaitLimit)
	}
	return err
}

func (r *run) admit(ctx context.Context, h *HostPlan) error {
	r.Report.Doing(h.Label(), "admitting it again")
	return r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error { return r.Driver.Admit(ctx, api, h.Installed) })
}

func (r *run) repoint(ctx context.Context, h *HostPlan) error {
	api := r.plan.apiAddresses()[0]
	r.Report.Doing(h.Label(), "pointing it at "+api)
	return r.link(h.HostFacts).Repoint(ctx, api)
}

// dismiss makes the cluster forget a controller. Another one does that, while this one may still vote.
func (r *run) dismiss(ctx context.Context, h *HostPlan) error {
	if h.OldMember == nil {
		return nil
	}
	r.Report.Doing(h.Label(), "dismissing the controller "+h.OldMember.Name)
	r.setServing(h, false)
	leader, err := r.leader()
	if err != nil {
		return err
	}
	if err := leader.Dismiss(ctx, *h.OldMember); err != nil {
		return err
	}
	h.OldMember = nil
	return nil
}
