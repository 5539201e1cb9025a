package rollout

import (
	"slices"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
)

// Stage is one step, taken on some hosts.
type Stage struct {
	Step Step
	// Hosts is empty for a step that is on the cluster as a whole.
	Hosts []*HostPlan
	// AtOnce is how many hosts take the step together; 0 is all. After a failure no more begin.
	AtOnce int
}

// Step names something that a run can do.
type Step string

// The steps, in their order.
const (
	UploadExecutables Step = "upload the executable"
	VetHosts          Step = "try the executable and the network"
	UploadFiles       Step = "upload the files"
	HooksBefore       Step = "run the hooks before apply"
	FoundCluster      Step = "start the first controller"
	StartControllers  Step = "start the stopped controllers"
	BackUp            Step = "take a backup"
	OpenCluster       Step = "restart the lone controller, so that others can join"
	SetLiveConfig     Step = "replace the dynamic config"
	DismissDead       Step = "dismiss the dead controllers"
	JoinControllers   Step = "join the controllers"
	RollControllers   Step = "restart the controllers"
	AdmitWorkers      Step = "admit the workers that the cluster does not know"
	RepointWorkers    Step = "point the workers at the controllers"
	StartWorkers      Step = "start the stopped workers"
	JoinWorkers       Step = "join the workers"
	RollWorkers       Step = "restart the workers"
	SettleHosts       Step = "update the Nodes and the hosts' records"
	ApplyManifests    Step = "apply the manifests"
	AwaitNodes        Step = "wait until the nodes are Ready"
	CordonLeavers     Step = "cordon the nodes that leave"
	RemoveWorkers     Step = "remove the workers"
	RemoveControllers Step = "remove the controllers"
	RemoveSurplus     Step = "remove what an earlier kit delivered"
	HooksAfter        Step = "run the hooks after apply"
	RememberFile      Step = "keep the file in the cluster"
)

// stages puts the steps in order. Nothing is installed before every executable is tried; controllers come
// before workers, and one at a time; and nothing is removed before what replaces it is Ready.
func (p *planner) stages() []Stage {
	options := p.file.Cluster.Spec.Options
	limit := options.Concurrency.Limit
	workersAtOnce := options.Concurrency.WorkersAtOnce(len(p.hosts(func(h *HostPlan) bool { return !h.IsController() })))
	var stages []Stage
	on := func(step Step, atOnce int, wanted func(*HostPlan) bool) {
		if hosts := p.hosts(wanted); len(hosts) > 0 {
			stages = append(stages, Stage{step, hosts, atOnce})
		}
	}
	once := func(step Step, wanted bool) {
		if wanted {
			stages = append(stages, Stage{Step: step})
		}
	}
	controllers := func(actions ...Action) func(*HostPlan) bool { return taking(true, actions) }
	workers := func(actions ...Action) func(*HostPlan) bool { return taking(false, actions) }
	hooked := func(stage v1beta1.Stage) func(*HostPlan) bool {
		return func(h *HostPlan) bool { return h.staying() && len(h.Hooks.Get(v1beta1.ActionApply, stage)) > 0 }
	}

	on(UploadExecutables, options.Concurrency.Uploads, func(h *HostPlan) bool { return h.Upload })
	once(VetHosts, len(p.hosts(func(h *HostPlan) bool { return h.Upload || h.isNew() })) > 0)
	on(UploadFiles, options.Concurrency.Uploads, func(h *HostPlan) bool { return len(h.Send) > 0 })
	on(HooksBefore, limit, hooked(v1beta1.Before))
	on(FoundCluster, 1, controllers(Found, Restore))
	startAtOnce := 1
	if p.Blind {
		// None is ready before a majority runs. One that is to leave may be needed for that.
		startAtOnce = 0
	}
	on(StartControllers, startAtOnce, func(h *HostPlan) bool {
		return h.IsController() && h.Action == Start || p.Blind && h.Reset && h.holdsCluster()
	})
	once(BackUp, len(p.hosts(func(h *HostPlan) bool { return h.Action == Upgrade })) > 0)
	on(OpenCluster, 1, (*HostPlan).opens)
	once(SetLiveConfig, p.setLiveConfig)
	// etcd admits no new member while it counts on a dead one.
	on(DismissDead, 1, func(h *HostPlan) bool { return h.OldMember != nil && (!h.OldMember.Alive || h.Action == Join) })
	on(JoinControllers, 1, controllers(Join))
	on(RollControllers, 1, func(h *HostPlan) bool { return controllers(Restart, Upgrade)(h) && !h.opens() })
	on(AdmitWorkers, 1, func(h *HostPlan) bool { return h.Admit })
	on(RepointWorkers, limit, func(h *HostPlan) bool { return h.Repoint })
	on(StartWorkers, limit, workers(Start))
	on(JoinWorkers, limit, workers(Join))
	on(RollWorkers, workersAtOnce, workers(Restart, Upgrade))
	on(SettleHosts, limit, func(h *HostPlan) bool { return h.Action == Keep && len(h.Changes) > 0 })
	once(ApplyManifests, len(p.manifests) > 0)
	on(AwaitNodes, limit, func(h *HostPlan) bool { return options.Wait.Enabled && h.staying() && h.RunsPods() })
	on(CordonLeavers, limit, func(h *HostPlan) bool { return h.Action == Remove && h.OldNode != "" })
	on(RemoveWorkers, workersAtOnce, workers(Remove))
	on(RemoveControllers, 1, controllers(Remove))
	on(RemoveSurplus, limit, func(h *HostPlan) bool { return len(h.Surplus) > 0 })
	on(HooksAfter, limit, hooked(v1beta1.After))
	once(RememberFile, true)
	return stages
}

func taking(controller bool, actions []Action) func(*HostPlan) bool {
	return func(h *HostPlan) bool {
		// What a host that leaves really is counts for more than what the file calls it.
		is := h.IsController() || h.Reset && (h.holdsCluster() || h.OldMember != nil)
		return is == controller && slices.Contains(actions, h.Action)
	}
}

// needsNoAPI reports whether a step comes before the point at which a blind plan is made again.
func (s Step) needsNoAPI() bool {
	return slices.Contains([]Step{UploadExecutables, VetHosts, UploadFiles, HooksBefore, FoundCluster, StartControllers}, s)
}
