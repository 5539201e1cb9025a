package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout/kube"
)

// run carries plans out.
type run struct {
	*session
	plan *Plan

	// told and hooked keep a second plan from repeating the first one's notices and hooks.
	told   []Notice
	hooked bool

	mu      sync.Mutex
	serving map[*HostPlan]bool
}

func (r *run) execute(ctx context.Context, plan *Plan) error {
	r.plan = plan
	for _, h := range plan.Hosts {
		r.setServing(h, h.Serves)
	}
	for _, notice := range plan.Notices {
		if !slices.Contains(r.told, notice) {
			r.Report.Notice(notice.Host, notice.Message)
		}
	}
	// Once this run has restored a backup, that is no news.
	r.told = append(slices.Clone(plan.Notices), restoredAlready)
	for _, stage := range plan.Stages {
		if plan.Blind && !stage.Step.needsNoAPI() {
			break
		}
		if stage.Step == HooksBefore && r.hooked {
			continue
		}
		if err := r.runStage(ctx, stage); err != nil {
			return err
		}
	}
	r.hooked = true
	return nil
}

func (r *run) runStage(ctx context.Context, stage Stage) error {
	if whole := r.clusterStep(stage.Step); whole != nil {
		defer r.Report.Idle("", "")
		return whole(ctx)
	}
	step := r.hostStep(stage.Step)
	var failed atomic.Bool
	return each(stage.Hosts, stage.AtOnce, func(h *HostPlan) error {
		if failed.Load() {
			return nil
		}
		defer r.Report.Idle(h.Label(), "")
		err := step(ctx, h)
		if err != nil {
			failed.Store(true)
			r.Report.Idle(h.Label(), "failed")
		}
		return onHost(h.HostFacts, err)
	})
}

func (r *run) clusterStep(step Step) func(context.Context) error {
	return map[Step]func(context.Context) error{
		VetHosts: r.vet, BackUp: r.backUp, SetLiveConfig: r.setLiveConfig, ApplyManifests: r.applyManifests, RememberFile: r.rememberFile,
	}[step]
}

func (r *run) hostStep(step Step) func(context.Context, *HostPlan) error {
	hooks := func(stage v1beta1.Stage) func(context.Context, *HostPlan) error {
		return func(ctx context.Context, h *HostPlan) error {
			return r.hooks(ctx, h.HostFacts, v1beta1.ActionApply, stage)
		}
	}
	return map[Step]func(context.Context, *HostPlan) error{
		UploadExecutables: r.uploadExecutable, UploadFiles: r.uploadFiles,
		HooksBefore: hooks(v1beta1.Before), HooksAfter: hooks(v1beta1.After),
		FoundCluster: r.found, JoinControllers: r.join, JoinWorkers: r.join,
		StartControllers: r.restart, OpenCluster: r.restart, RollControllers: r.restart, StartWorkers: r.restart, RollWorkers: r.restart,
		DismissDead: r.dismiss, AdmitWorkers: r.admit, RepointWorkers: r.repoint, SettleHosts: r.settle, AwaitNodes: r.awaitNode,
		CordonLeavers: r.cordonLeaver, RemoveWorkers: r.remove, RemoveControllers: r.remove, RemoveSurplus: r.removeSurplus,
	}[step]
}

func (r *run) setServing(h *HostPlan, serves bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serving[h] = serves
}

func (r *run) serves(h *HostPlan) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.serving[h]
}

// leader returns a controller that serves the API now, if possible one that stays.
func (r *run) leader() (*link, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	serving := r.plan.hosts(func(h *HostPlan) bool { return r.serving[h] })
	if len(serving) == 0 {
		return nil, errors.New("no controller serves the API")
	}
	return r.link(serving[max(0, slices.IndexFunc(serving, func(h *HostPlan) bool { return !h.Reset }))].HostFacts), nil
}

func (r *run) api(ctx context.Context) (*kube.Client, error) {
	leader, err := r.leader()
	if err != nil {
		return nil, err
	}
	return leader.client(ctx)
}

// withAPI repeats a call that is harmless to repeat, since a controller may be electing a leader or have just restarted.
func (r *run) withAPI(ctx context.Context, call func(context.Context, *kube.Client) error) error {
	return kube.Until(ctx, r.WaitLimit, func(ctx context.Context) error {
		api, err := r.api(ctx)
		if err != nil {
			return err
		}
		return call(ctx, api)
	})
}

func (r *run) setLiveConfig(ctx context.Context) error {
	r.Report.Doing("", "replacing the dynamic config")
	if err := r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error {
		return r.Driver.SetLiveConfig(ctx, api, r.plan.Facts.Config)
	}); err != nil {
		return err
	}
	return each(r.plan.hosts(func(h *HostPlan) bool { return h.Record.ConfigUnsent }), 0, func(h *HostPlan) error {
		h.Record.ConfigUnsent = false
		return onHost(h.HostFacts, r.save(ctx, h))
	})
}

func (r *run) applyManifests(ctx context.Context) error {
	r.Report.Doing("", fmt.Sprintf("applying %d of the file's objects", len(r.plan.manifests)))
	api, err := r.api(ctx)
	if err != nil {
		return err
	}
	return api.Apply(ctx, r.plan.manifests, r.WaitLimit)
}

func (r *run) rememberFile(ctx context.Context) error {
	return r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error {
		return api.Remember(ctx, r.File.Export(), r.Operator)
	})
}

func (r *run) awaitNode(ctx context.Context, h *HostPlan) error {
	node, _ := r.plan.Facts.Cluster.node(h.Name())
	if !h.awaited && (!node.Ready || h.Action != Keep) {
		r.Report.Doing(h.Label(), "waiting for the node to be Ready")
	}
	// A Node stays Ready for a while after its kubelet has gone, and in a backup for ever.
	var stale time.Time
	if h.Action != Keep {
		stale = node.Heartbeat
	} else if h.Repoint || len(h.Installed.Troubles) > 0 {
		if _, err := r.link(h.HostFacts).Await(ctx, r.WaitLimit); err != nil {
			return err
		}
	}
	err := r.withAPI(ctx, func(ctx context.Context, api *kube.Client) error { return api.CheckReady(ctx, h.Name(), stale) })
	if err != nil {
		return fmt.Errorf("after %s: %w; `atoll status` on the host says more", r.WaitLimit, err)
	}
	if !h.awaited && h.Action != Keep {
		r.Report.Idle(h.Label(), "Ready")
	}
	h.awaited = true
	return nil
}
