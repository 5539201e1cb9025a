package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout/kube"
)

// evictTaint returns the taint that the file asks for on a node that is drained, if any.
func (r *run) evictTaint(h *HostPlan) []corev1.Taint {
	option := r.cluster().Spec.Options.EvictTaint
	if !option.Enabled || h.IsController() && !option.ControllerWorkers {
		return nil
	}
	key, value, _ := strings.Cut(option.Taint, "=")
	return []corev1.Taint{{Key: key, Value: value, Effect: corev1.TaintEffect(option.Effect)}}
}

// cordonLeaver closes all nodes that leave before any is drained, so that no pod moves twice.
func (r *run) cordonLeaver(ctx context.Context, h *HostPlan) error {
	if h.known() && h.Installed.Member {
		if err := r.noteDrain(ctx, h); err != nil {
			return err
		}
	}
	return r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error { return api.Cordon(ctx, h.OldNode) })
}

// noteDrain lets a later run open the node again, and leave it closed if an administrator had closed it.
func (r *run) noteDrain(ctx context.Context, h *HostPlan) error {
	if err := r.begin(ctx, h); err != nil || h.Record.Pending.Drained {
		return err
	}
	node, _ := r.plan.Facts.Cluster.node(h.Name())
	h.Record.Pending.Drained, h.Record.Pending.WasCordoned = true, node.Cordoned
	return r.save(ctx, h)
}

func (r *run) drainForUpgrade(ctx context.Context, h *HostPlan) error {
	if err := r.noteDrain(ctx, h); err != nil {
		return err
	}
	return r.drain(ctx, h)
}

// drain empties a node. If that fails, the node is opened again.
func (r *run) drain(ctx context.Context, h *HostPlan) error {
	r.Report.Doing(h.Label(), "draining")
	o := r.cluster().Spec.Options.Drain
	drain := kube.Drain{
		Force: o.Force, IgnoreDaemonSets: o.IgnoreDaemonSets, DeleteEmptyDirData: o.DeleteEmptyDirData, PodSelector: o.PodSelector,
		GracePeriod: o.GracePeriod.Duration, Timeout: o.Timeout.Duration, SkipWaitForDelete: o.SkipWaitForDeleteTimeout.Duration,
		TimeoutSetting: "spec.options.drain.timeout",
	}
	if drain.Unattended = !h.Installed.Running; !drain.Unattended {
		drain.Hold = func(ctx context.Context) (func(), error) { return r.link(h.HostFacts).Hold(ctx, kube.HoldLimit) }
	}
	api, err := r.api(ctx)
	if err == nil {
		err = api.Cordon(ctx, h.Name(), r.evictTaint(h)...)
	}
	if err == nil {
		err = api.Drain(ctx, h.Name(), drain)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return errors.Join(fmt.Errorf("%w\nthe node keeps running; --no-drain goes on without a drain", err), r.reopen(ctx, h))
}

// reopen undoes a cordon whose drain came to nothing.
func (r *run) reopen(ctx context.Context, h *HostPlan) error {
	node, _ := r.plan.Facts.Cluster.node(h.Name())
	if pending := h.Record.Pending; pending != nil && pending.Drained {
		node.Cordoned = pending.WasCordoned
	}
	return r.uncordon(ctx, h, node.Cordoned)
}

func (r *run) uncordon(ctx context.Context, h *HostPlan, keepClosed bool) error {
	return r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error {
		return api.Uncordon(ctx, h.Name(), keepClosed, r.evictTaint(h)...)
	})
}

// remove takes a host out of the cluster, and only then wipes it.
func (r *run) remove(ctx context.Context, h *HostPlan) error {
	wipes := h.known() && !h.blank()
	if wipes {
		if err := r.hooks(ctx, h.HostFacts, v1beta1.ActionReset, v1beta1.Before); err != nil {
			return err
		}
	}
	if h.Drain {
		if err := r.drain(ctx, h); err != nil {
			return err
		}
	}
	if err := r.dismiss(ctx, h); err != nil {
		return err
	}
	r.setServing(h, false)
	if wipes {
		// A kubelet that still ran would register its Node again.
		if err := r.stopForGood(ctx, h.HostFacts); err != nil {
			return err
		}
	}
	if h.OldNode != "" {
		if err := r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error { return api.DeleteNode(ctx, h.OldNode) }); err != nil {
			return err
		}
	}
	if wipes {
		// A host that leaves must not keep the keys of a cluster that lives on. During a restore, its backups may still be wanted.
		livesOn := slices.ContainsFunc(r.cluster().Spec.Hosts, func(other v1beta1.Host) bool { return !other.Reset })
		if err := r.wipe(ctx, h.HostFacts, livesOn && r.Restore == nil); err != nil {
			return err
		}
	}
	r.Report.Idle(h.Label(), "removed")
	return nil
}

// stopForGood records whose the host is, since the wipe soon deletes the proof.
func (s *session) stopForGood(ctx context.Context, h *HostFacts) error {
	s.Report.Doing(h.Label(), "stopping")
	l := s.link(h)
	if err := writeRecord(ctx, l.conn, Record{Cluster: s.cluster().Metadata.Name, ClusterID: h.ClusterID(), Removing: true}); err != nil || !h.Installed.Service {
		return err
	}
	return l.Stop(ctx)
}

func (s *session) wipe(ctx context.Context, h *HostFacts, purgeBackups bool) error {
	s.Report.Doing(h.Label(), "wiping")
	l := s.link(h)
	if backups, err := l.Wipe(ctx, purgeBackups); err != nil {
		return err
	} else if backups != "" {
		s.Report.Notice(h.Label(), "the scheduled backups in "+backups+" stay, and hold a cluster's keys; delete them when they are no longer needed")
	}
	if err := removeTraces(ctx, l.conn, h.stagingPath()); err != nil {
		return err
	}
	return s.hooks(ctx, h, v1beta1.ActionReset, v1beta1.After)
}
