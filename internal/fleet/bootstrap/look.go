package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/rollout"
)

// Sight is how a cluster stands. The zero value is that of one which could not be looked at.
type Sight struct {
	// Serves says that the API answers.
	Serves bool
	ID     string
	Hosts  map[string]HostSight
	// NodesReady is by name, also for hosts that were not looked at.
	NodesReady map[string]bool
	// Volumes are the claims whose local volumes each node holds.
	Volumes map[string][]string
}

// HostSight is how one host stands.
type HostSight struct {
	// Unreachable is why nothing more is known.
	Unreachable error
	// Foreign is why the host must be left alone.
	Foreign       error
	Joined, Ready bool
	Version       string
	// Trouble is why it is not ready.
	Trouble string
	// Changes are what Apply would do there.
	Changes []string
}

// Look changes nothing. It looks at the hosts that leave as at any other.
func (r Run) Look(ctx context.Context, nodes []string) (Sight, error) {
	r.Hosts = slices.DeleteFunc(slices.Clone(r.Hosts), func(h Host) bool { return h.Gone })
	for i := range r.Hosts {
		r.Hosts[i].Leaves = false
	}
	if r.Restore = ""; !slices.ContainsFunc(r.Hosts, Host.IsController) {
		return Sight{}, nil
	}
	e, err := r.engine()
	if err != nil {
		return Sight{}, err
	}
	plan, err := e.Plan(ctx)
	if err != nil {
		return Sight{}, err
	}
	s := Sight{Hosts: map[string]HostSight{}, NodesReady: map[string]bool{}, Volumes: map[string][]string{}}
	for _, h := range plan.Hosts {
		seen := r.see(plan.Facts, h)
		if s.Hosts[h.Hostname] = seen; seen.Joined && h.IsController() {
			s.ID, s.Serves = cmp.Or(s.ID, h.ClusterID()), s.Serves || h.Serves
		}
	}
	if !s.Serves {
		return s, nil
	}
	labels := map[string]map[string]string{}
	for _, node := range plan.Facts.Cluster.Nodes {
		s.NodesReady[node.Name], labels[node.Name] = node.Ready, node.Labels
	}
	for _, name := range nodes {
		for _, volume := range plan.Facts.Cluster.LocalVolumes {
			if volume.On(name, labels[name]) {
				s.Volumes[name] = append(s.Volumes[name], volume.Claim)
			}
		}
	}
	return s, nil
}

func (r Run) see(facts *rollout.Facts, h *rollout.HostPlan) (seen HostSight) {
	switch {
	case h.Unreachable != nil:
		return HostSight{Unreachable: h.Unreachable}
	case h.Installed.Foreign != "":
		return HostSight{Foreign: errors.New(h.Installed.Foreign)}
	// `cluster apply` would take such a host over. Here nobody is asked.
	case h.ClusterID() != "" && h.Record.Cluster != r.name():
		return HostSight{Foreign: errors.New("it is a node of a cluster that this deployment did not make; reset it, or name another machine")}
	}
	state := facts.State(h.HostFacts)
	seen.Joined, seen.Version = h.Installed.Member, cmp.Or(h.Installed.RunningVersion, h.Installed.Version)
	if seen.Ready = state.Works() && h.Record.Pending == nil; !seen.Ready {
		seen.Trouble = strings.Join(append([]string{"it is " + string(state)}, h.Installed.Troubles...), "; ")
	}
	for _, change := range h.Changes {
		seen.Changes = append(seen.Changes, change.Summary)
	}
	return seen
}
