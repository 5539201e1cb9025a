package rollout

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
)

// Plan is the way from the facts to the file.
type Plan struct {
	Facts *Facts
	// Hosts are in the file's order.
	Hosts []*HostPlan
	// Changes are those to the cluster's objects.
	Changes []Change
	// Stages run one after the other. There are none while there are Problems.
	Stages []Stage
	// Blind is set when a cluster exists but its API is down. The run then
	// ends once the controllers are up, and the rest is planned again.
	Blind bool

	Problems []Problem
	Notices  []Notice
	// Strays are nodes and controllers that the cluster has and the file lacks.
	Strays []string

	manifests     []*unstructured.Unstructured
	setLiveConfig bool
}

// Action is the main thing that happens to a host.
type Action string

// The actions.
const (
	// Keep leaves the daemon alone. Files and labels may still change.
	Keep    Action = "keep"
	Found   Action = "found"
	Restore Action = "restore"
	Join    Action = "join"
	Start   Action = "start"
	Restart Action = "restart"
	Upgrade Action = "upgrade"
	Remove  Action = "remove"
)

// HostPlan is what happens to one host.
type HostPlan struct {
	*HostFacts
	Address       netip.Addr
	AddressReason string
	Setup         Setup

	Action Action
	// Changes say it in words. There are none if the host is as declared.
	Changes []Change
	// HookLines are the hooks that would run, such as "install.before: COMMAND". They hold no secrets.
	HookLines []string

	// Upload is set if the executable is to be sent, and Send lists the other files.
	Upload bool
	Send   []File
	// Drain is set if the pods are to leave before the daemon stops.
	Drain bool
	// Trial is set if the old executable is to guard the new one, and Reconfigure if one more restart must follow that.
	Trial, Reconfigure bool
	// Migrate is set on a lone controller whose objects move to a datastore that others can join.
	Migrate bool
	// Repoint is set on a worker that knows none of the controllers.
	Repoint bool
	// Admit is set on a worker of this cluster that the cluster has no record of.
	Admit bool
	// OldNode and OldMember are what the cluster has under this host's name or address, and is to forget.
	OldNode   string
	OldMember *Member

	// awaited is set once a run has seen its node Ready, and said so.
	awaited bool
	// unfinished is set if an earlier run was cut off on this host.
	unfinished bool
}

// Change is one difference between a host and the file.
type Change struct {
	// Summary is a short order, such as "start the service".
	Summary string `json:"summary"`
	// Lines are a diff: each starts with "-", "+" or a space. They hold no secrets.
	Lines []string `json:"lines,omitempty"`
}

// Changed reports whether the cluster differs from the file.
func (p *Plan) Changed() bool {
	return len(p.Changes) > 0 || slices.ContainsFunc(p.Hosts, func(h *HostPlan) bool { return len(h.Changes) > 0 })
}

func (p *Plan) hosts(keep func(*HostPlan) bool) []*HostPlan { return filter(p.Hosts, keep) }

func (h *HostPlan) isNew() bool { return h.Action == Found || h.Action == Restore || h.Action == Join }

// opens reports whether the host must restart before any other can join it.
func (h *HostPlan) opens() bool {
	return (h.Action == Restart || h.Action == Upgrade) && (h.Migrate || h.Installed.Role == v1beta1.RoleSingle && h.Role != v1beta1.RoleSingle)
}

func (h *HostPlan) change(format string, args ...any) {
	h.Changes = append(h.Changes, Change{Summary: fmt.Sprintf(format, args...)})
}

type planner struct {
	*Plan
	file    *clusterfile.File
	facts   *Facts
	driver  Driver
	options Options
}

// NewPlan is pure: it reads only its arguments, and uses only the driver's pure methods.
func NewPlan(file *clusterfile.File, facts *Facts, driver Driver, options Options) *Plan {
	p := &planner{Plan: &Plan{Facts: facts}, file: file, facts: facts, driver: driver, options: options}
	for _, h := range facts.Hosts {
		p.Hosts = append(p.Hosts, &HostPlan{HostFacts: h, Action: Keep})
	}
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.Unreachable != nil }) {
		p.planUnreachable(h)
	}
	ownership := checkOwnership(facts.Hosts, file.Cluster.Metadata.Name, options.RenamedFrom)
	p.add(ownership...)
	if len(ownership) == 0 {
		p.checkOrigin()
	} else {
		// What it says may be about another cluster.
		p.facts = &Facts{Hosts: facts.Hosts, Backup: facts.Backup, Config: facts.Config, Settings: facts.Settings}
	}
	p.placeHosts()
	p.planHosts()
	p.planCluster()
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.Installed.Running && !h.Installed.Service }) {
		p.add(problem(h.HostFacts, "", "%s", outsideService))
	}
	p.checkNames()
	p.checkClocks()
	p.checkSpareVote()
	p.checkUpdate()
	p.checkVolumes()
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.staying() || h.Upload || h.Unreadable != nil }) {
		p.checkMachine(h)
		if h.staying() {
			p.checkChanges(h)
			p.checkNetwork(h)
		}
	}
	p.sortProblems()
	p.describeHosts()
	if len(p.Problems) == 0 {
		p.Stages = p.stages()
	}
	return p.Plan
}

// describeHosts completes what is shown of each host, and takes the secrets out of it.
func (p *planner) describeHosts() {
	for _, h := range p.Hosts {
		h.HookLines = h.hookLines(p.file)
		for _, change := range h.Changes {
			for i, line := range change.Lines {
				change.Lines[i] = p.file.Mask(line)
			}
		}
	}
}

// placeHosts chooses the addresses, the controllers' first so that the others can follow them.
func (p *planner) placeHosts() {
	var peer netip.Addr
	for _, controllers := range []bool{true, false} {
		for _, h := range p.hosts(func(h *HostPlan) bool { return h.staying() && h.IsController() == controllers }) {
			var fault *Problem
			if h.Address, h.AddressReason, fault = p.facts.chooseAddress(h.HostFacts, peer); fault != nil {
				p.add(fault)
			}
			peer = cmp.Or(peer, h.Address)
		}
	}
}

func (p *planner) add(problems ...*Problem) {
	for _, fault := range problems {
		if fault.Field != "" {
			fault.where = p.file.Where(fault.Field)
		}
		if fault.forcible && p.options.Force {
			p.notice(fault.Host, "going on by force, although %s", fault.Message)
		} else if !slices.Contains(p.Problems, *fault) {
			p.Problems = append(p.Problems, *fault)
		}
	}
}

func (p *planner) notice(host, format string, args ...any) {
	p.Notices = append(p.Notices, Notice{Host: host, Message: fmt.Sprintf(format, args...)})
}

func (p *planner) sortProblems() {
	position := func(fault Problem) int {
		if i := slices.IndexFunc(p.Hosts, func(h *HostPlan) bool { return h.Label() == fault.Host }); i >= 0 {
			return i
		}
		return len(p.Hosts)
	}
	slices.SortStableFunc(p.Problems, func(a, b Problem) int { return position(a) - position(b) })
}
