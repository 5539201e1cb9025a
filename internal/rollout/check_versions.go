package rollout

import (
	"cmp"
	"fmt"
	"strings"

	"atoll.dev/atoll/internal/version"
)

// nextVersion is the one that a host will run.
func (h *HostPlan) nextVersion() version.Number {
	text := h.Installed.Version
	if h.Upload {
		text = h.Executable.Version
	}
	return version.OfAny(text)
}

// newMinor returns the Kubernetes minor version that the controllers are to get, or 0 if they have it.
func (f *Facts) newMinor() (minor int) {
	for _, h := range filter(f.Hosts, (*HostFacts).holdsCluster) {
		have := version.OfAny(h.formerVersion())
		if want := version.OfAny(h.Executable.Version); have.Known() && want.Known() && want.Minor() > have.Minor() {
			minor = max(minor, want.Minor())
		}
	}
	return minor
}

// checkVersions holds a member to the rules that a plan of autopilot has too.
func (p *planner) checkVersions(h *HostPlan) {
	from := version.OfAny(h.formerVersion())
	to := h.nextVersion()
	err := version.CheckStep(from, to)
	for _, c := range p.hosts(func(c *HostPlan) bool { return c.staying() && c.IsController() && h.Upload && !h.IsController() }) {
		err = cmp.Or(err, version.CheckSkew(to, c.nextVersion(), c.Label()))
	}
	if err != nil && !p.options.AllowDowngrade {
		refusal := &Problem{Host: h.Label(), Message: err.Error()}
		// Otherwise the executable is this one or a kit's, and the file is not at fault.
		if h.K0sDownloadURL+h.K0sBinaryPath != "" || h.UseExistingK0s {
			refusal.Field = executableField(h.Host)
		}
		p.add(refusal)
	}
	if h.Action != Upgrade {
		return
	}
	if !h.Trial {
		p.notice(h.Label(), "its running daemon cannot guard a new executable, so it will not return to the old one by itself")
	}
	if h.RunsPods() && !p.file.Cluster.Spec.Options.Drain.Enabled && from.Known() && to.Known() && from.Minor() != to.Minor() {
		p.add(problem(h.HostFacts, "", "pods must not run on across a change of the kubelet's minor version; switch the drain on").unlessForced())
	}
}

// checkUpdate is for the cluster as a whole.
func (p *planner) checkUpdate() {
	cluster := p.facts.Cluster
	if cluster == nil {
		return
	}
	if len(cluster.RemovedInUse) > 0 {
		p.add((&Problem{Message: fmt.Sprintf("the new Kubernetes version removes APIs that are in use: %s; write those objects with a newer API version",
			strings.Join(cluster.RemovedInUse, ", "))}).unlessForced())
	}
	// Starting what is down only helps a plan on.
	interferes := func(h *HostPlan) bool {
		return h.Action == Upgrade || h.Action == Restart || h.Action == Start && (h.Upload || h.Installed.OnTrial)
	}
	if cluster.Updating != "" && len(p.hosts(interferes)) > 0 {
		p.add((&Problem{Message: fmt.Sprintf("a plan of autopilot is running (%s); wait for it, or run `kubectl delete plan autopilot`", cluster.Updating)}).unlessForced())
	}
}
