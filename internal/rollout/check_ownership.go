package rollout

import (
	"cmp"
	"slices"
	"strings"
)

// checkOwnership finds the hosts that are not provably this cluster's, or blank. No flag overrides it.
func checkOwnership(hosts []*HostFacts, name, formerName string) []*Problem {
	var problems []*Problem
	named := func(h *HostFacts) bool {
		return h.Record.Cluster == name || formerName != "" && h.Record.Cluster == formerName
	}
	var ours []*HostFacts
	for _, h := range hosts {
		switch {
		case h.Installed.Foreign != "":
			problems = append(problems, problem(h, "", "%s; atoll leaves this host alone, so correct its address or take it out of the file", h.Installed.Foreign))
		case h.ClusterID() == "":
		case h.Record.Cluster != "" && cmp.Or(h.Record.ClusterID, h.ClusterID()) == h.ClusterID() && !named(h):
			problems = append(problems, problem(h, "", "it belongs to the cluster %q, and this file is for %q; correct the host's address, "+
				"or give --renamed-from %[1]q if you have only renamed the cluster", h.Record.Cluster, name))
		default:
			ours = append(ours, h)
		}
	}
	if len(ours) == 0 {
		return problems
	}
	// The one to compare with: a controller if there is one, and of the cluster that most hosts are in.
	weight := func(h *HostFacts) int {
		weight := len(filter(ours, func(other *HostFacts) bool { return other.ClusterID() == h.ClusterID() }))
		if h.holdsCluster() {
			weight += len(ours)
		}
		return weight
	}
	reference := slices.MaxFunc(ours, func(a, b *HostFacts) int { return weight(a) - weight(b) })
	for _, h := range ours {
		a, b := h.Installed.Datastore, reference.Installed.Datastore
		if h.ClusterID() != reference.ClusterID() || a != "" && b != "" && a != b {
			problems = append(problems, problem(h, "", "it belongs to another cluster than %s; correct the address of the one that is wrong, "+
				"or run `atoll reset` on that host if its cluster is no longer needed", reference.Label()))
		}
	}
	return problems
}

// checkOrigin makes sure that no run founds a cluster while one exists, or restores over one.
func (p *planner) checkOrigin() {
	holders := filter(p.facts.Hosts, (*HostFacts).holdsCluster)
	members := filter(p.facts.Hosts, func(h *HostFacts) bool { return h.ClusterID() != "" })
	for _, h := range holders {
		vouches := func(other *HostFacts) bool { return other.Record.ClusterID == h.ClusterID() }
		if h.Record.ClusterID != "" && !slices.ContainsFunc(p.facts.Hosts, vouches) {
			p.add(problem(h, "", "it runs another cluster than the one that was applied here, as after the loss of its data; to go back, run "+
				"`atoll stop` and `atoll reset` there and apply with --restore-from; to keep the new one, delete %s there", RecordPath))
			return
		}
	}
	if backup := p.facts.Backup; backup != nil {
		p.checkRestore(backup, holders, members)
		return
	}
	for _, h := range p.facts.Hosts {
		if h.Installed.HalfRestored {
			p.add(problem(h, "", "a restore was cut off here; run apply with the same --restore-from again"))
			return
		}
	}
	unknown := slices.ContainsFunc(p.facts.Hosts, (*HostFacts).mayHoldCluster)
	switch {
	case len(holders) > 0:
	case unknown:
		p.add(&Problem{Message: "no controller that answers has the cluster's data, and none is founded while another may have it; bring the others back"})
	case len(members) > 0:
		p.add(&Problem{Message: "a cluster exists on " + labels(members) + ", but no controller in the file has its data; " +
			"rebuild it with `apply --restore-from BACKUP`, or give it up with `atoll cluster reset`"})
	case p.options.Exists:
		p.add(&Problem{Message: "no controller has the cluster's data, and no empty cluster is founded in its place"})
	}
}

func (h *HostFacts) mayHoldCluster() bool {
	return h.Unreachable != nil && !h.gone() && h.IsController()
}

var restoredAlready = Notice{Message: "this backup has been restored already, and is not restored again"}

func (p *planner) checkRestore(backup *Backup, holders, members []*HostFacts) {
	for _, h := range members {
		if h.ClusterID() != backup.ClusterID {
			p.add(problem(h, "", "it belongs to another cluster than the backup; choose that cluster's backup, or run `atoll reset` on the host"))
		}
	}
	// A controller that was made from this very backup means that this run is being repeated.
	if slices.ContainsFunc(holders, func(h *HostFacts) bool { return h.Record.Restored == backup.Digest }) {
		p.Notices = append(p.Notices, restoredAlready)
		return
	}
	for _, h := range holders {
		p.add(problem(h, "", "it has the cluster's data, and a backup is restored only onto blank controllers; "+
			"leave out --restore-from, or run `atoll stop` and `atoll reset` on every controller first"))
	}
	if slices.ContainsFunc(p.facts.Hosts, (*HostFacts).mayHoldCluster) {
		p.add(&Problem{Message: "a controller that does not answer may still run the cluster; take it out of the file once you know that it is off for good"})
	}
	p.checkShape(backup.Shape, "the backup")
}

func labels(hosts []*HostFacts) string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Label()
	}
	return strings.Join(names, ", ")
}
