package rollout

import (
	"fmt"
	"slices"
	"strings"
)

// checkVolumes lets no host take bound local volumes out of the cluster without consent in the file. No flag overrides it.
func (p *planner) checkVolumes() {
	for _, h := range p.Hosts {
		if h.AbandonVolumes && !h.Reset {
			p.add(problem(h.HostFacts, "abandonVolumes", "abandonVolumes is consent to a removal, and must not stand ready for a later one; remove it, or add `reset: true`"))
		}
		switch held := p.volumesOn(h.Name()); {
		case held == "":
		case !h.Reset && h.Action == Join && h.RunsPods():
			p.notice(h.Label(), "the pods of these claims start only if the data is still on this host: %s", held)
		case !p.leavesAsNode(h):
		case h.AbandonVolumes:
			p.notice(h.Label(), "these claims lose their volumes, whose data stays on the host: %s", held)
		default:
			p.add(problem(h.HostFacts, "reset", "it holds the local volumes of these claims, whose pods can run nowhere else: %s\n"+
				"move the data and delete the claims, or consent with `abandonVolumes: true` on this host", held))
		}
	}
}

// leavesAsNode is also true of a host whose name, and so whose Node, another takes over.
func (p *planner) leavesAsNode(h *HostPlan) bool {
	succeeds := func(other *HostPlan) bool { return other.Action == Join && other.OldNode == h.Name() }
	return h.Reset && (h.OldNode != "" || h.Action == Remove && h.Installed.Member || slices.ContainsFunc(p.Hosts, succeeds))
}

func (p *planner) volumesOn(name string) string {
	if p.facts.Cluster == nil || name == "" {
		return ""
	}
	node, _ := p.facts.Cluster.node(name)
	var held []string
	for _, volume := range p.facts.Cluster.LocalVolumes {
		if volume.On(name, node.Labels) {
			held = append(held, fmt.Sprintf("%s (%s)", volume.Claim, volume.Path))
		}
	}
	slices.Sort(held)
	return strings.Join(held, ", ")
}
