package rollout

import (
	"bytes"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/rollout/kube"
)

const timeFormat = "2006-01-02 15:04"

func placement(file *clusterfile.File, facts *Facts, h *HostPlan) Placement {
	return Placement{Host: h.Host, Address: h.Address, Config: facts.Config, DynamicConfig: file.Cluster.Spec.K0s.DynamicConfig}
}

// planCluster plans what is not on any one host.
func (p *planner) planCluster() {
	if warning := p.file.Cluster.LayoutWarning(); warning != "" {
		p.notice("", "%s", warning)
	}
	if len(p.file.Cluster.Controllers()) == 0 {
		p.add(&Problem{Field: "spec.hosts", Message: "no controller would remain; `atoll cluster reset` removes a whole cluster"})
	}
	cluster := p.facts.Cluster
	p.manifests = p.file.Manifests
	if cluster != nil {
		p.manifests = cluster.StaleManifests
		p.planLiveConfig()
		p.findStrays()
		p.noteStaleFile(cluster.Applied)
	}
	for _, object := range p.manifests {
		p.Changes = append(p.Changes, Change{Summary: "apply " + kube.Describe(object)})
	}
}

// planLiveConfig lets the file win only where it has changed, so that an edit in the API is not undone in passing.
func (p *planner) planLiveConfig() {
	differs := p.facts.Cluster.LiveConfigDiffers
	p.setLiveConfig = declaresLiveConfig(p.file) && slices.ContainsFunc(p.Hosts, func(h *HostPlan) bool {
		return h.Record.ConfigUnsent || differs && h.getsNewConfig()
	})
	if p.setLiveConfig {
		p.Changes = append(p.Changes, Change{Summary: "replace the dynamic config with the file's"})
	} else if differs {
		p.notice("", "the dynamic config differs from spec.k0s.config, and stays as it is until that changes; `atoll cluster config edit` shows it")
	}
}

func declaresLiveConfig(file *clusterfile.File) bool {
	return file.Cluster.Spec.K0s.DynamicConfig && file.HasK0sConfig()
}

func (h *HostPlan) getsNewConfig() bool {
	return h.staying() && h.holdsCluster() && !bytes.Equal(h.Installed.Setup.Config, h.Setup.Config)
}

// checkSpareVote refuses a restart that would stop a datastore which is meant to survive one.
func (p *planner) checkSpareVote() {
	if p.facts.Cluster == nil {
		return
	}
	var voters int
	var dead []string
	for _, member := range filter(p.facts.Cluster.Members, func(m Member) bool { return m.Seat != "" }) {
		// One that is listed is started or dismissed before any restart.
		if voters++; !member.Alive && slices.Contains(p.Strays, member.Name) {
			dead = append(dead, member.Name)
		}
	}
	if len(dead) == 0 || voters-len(dead)-1 > voters/2 {
		return
	}
	for _, h := range p.hosts(taking(true, []Action{Start, Restart, Upgrade})) {
		if member, _ := p.member(h.Name(), h.Address); !member.Alive {
			continue
		}
		p.add(problem(h.HostFacts, "", "its restart would stop the API, as the controller %s is down; bring that back, or list it with `reset: true`",
			strings.Join(dead, " and ")).unlessForced())
	}
}

func (p *planner) findStrays() {
	for _, node := range p.facts.Cluster.Nodes {
		if !slices.ContainsFunc(p.Hosts, func(h *HostPlan) bool { return h.Name() == node.Name }) {
			p.Strays = append(p.Strays, node.Name)
		}
	}
	for _, member := range p.facts.Cluster.Members {
		listed := func(h *HostPlan) bool {
			return h.IsController() && (h.Name() == member.Name || h.Installed.Address == member.Address || h.Address == member.Address)
		}
		if !slices.ContainsFunc(p.Hosts, listed) && !slices.Contains(p.Strays, member.Name) {
			p.Strays = append(p.Strays, member.Name)
		}
	}
	// A host that did not answer may be any of them.
	if slices.ContainsFunc(p.Hosts, func(h *HostPlan) bool { return h.Name() == "" }) {
		p.Strays = nil
	}
	for _, name := range p.Strays {
		p.notice("", "%s is in the cluster but not in the file, and is left as it is; to remove it, list it with `reset: true`", name)
	}
}

// noteStaleFile warns when the file may lack what somebody else has applied.
func (p *planner) noteStaleFile(applied kube.Applied) {
	last, found := applied.Last()
	file := p.file.Export()
	if !found || bytes.Equal(applied.File, file) {
		return
	}
	doubt := "this file may be a stale copy: another"
	if applied.Knows(file) {
		doubt = "this file is a stale copy: a newer one"
	} else if last.By == p.options.Operator {
		return
	}
	lines := diffLines(splitLines(applied.File), splitLines(file), 0)
	if len(lines) > 20 {
		lines = append(lines[:20], "...")
	}
	p.notice("", "%s was applied by %s at %s, and `atoll cluster export` prints it. This one differs:\n%s",
		doubt, last.By, last.At.Local().Format(timeFormat), strings.Join(lines, "\n"))
}
