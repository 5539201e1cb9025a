package rollout

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout/kube"
)

func (p *planner) planHosts() {
	exists := slices.ContainsFunc(p.facts.Hosts, (*HostFacts).holdsCluster)
	p.Blind = p.facts.Cluster == nil && (exists || p.facts.Backup != nil)
	var founder *HostPlan
	if controllers := p.hosts(func(h *HostPlan) bool { return h.staying() && h.IsController() }); !exists && len(controllers) > 0 {
		founder = controllers[max(0, slices.IndexFunc(controllers, func(h *HostPlan) bool { return h.Installed.HalfRestored }))]
	}
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.known() }) {
		if h.Reset {
			p.planRemoval(h)
			continue
		}
		var err error
		if h.Setup, err = p.driver.Setup(placement(p.file, p.facts, h)); err != nil && h.Address.IsValid() {
			p.add(problem(h.HostFacts, "", "%v", err))
		}
		restart := p.planFiles(h)
		if setup := setupChanges(h.Installed, h.Setup, h.ConfigPath()); err == nil && len(setup) > 0 {
			h.Changes, restart = append(h.Changes, setup...), true
		}
		if h.Installed.Member {
			p.planMember(h, restart)
		} else {
			p.planEntry(h, h == founder)
		}
	}
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.staying() && !h.IsController() && h.Installed.Member }) {
		if apis := p.apiAddresses(); len(apis) > 0 && !slices.ContainsFunc(apis, func(api string) bool { return slices.Contains(h.Installed.Controllers, api) }) {
			h.Repoint = true
			h.change("point it at %s, as it knows only %s", apis[0], cmp.Or(strings.Join(h.Installed.Controllers, ", "), "no controller"))
		}
	}
}

// apiAddresses lists where a worker can find the API once the controllers are done. Those that stay come first.
func (p *Plan) apiAddresses() []string {
	settings := p.Facts.Settings
	var staying, leaving []string
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.IsController() && h.known() }) {
		if h.Reset && h.Serves {
			leaving = append(leaving, netip.AddrPortFrom(h.Installed.Address, settings.APIPort).String())
		} else if !h.Reset && h.Address.IsValid() {
			staying = append(staying, cmp.Or(settings.External, netip.AddrPortFrom(cmp.Or(settings.Address, h.Address), settings.APIPort).String()))
		}
	}
	return append(staying, leaving...)
}

// planFiles reports whether the daemon must restart to take the files up.
func (p *planner) planFiles(h *HostPlan) (restart bool) {
	if h.Upload = h.Executable.outdated(); h.Upload {
		h.Changes = append(h.Changes, executableChange(h.HostFacts))
	}
	for _, file := range h.Files {
		if file.Matches(file.Found) {
			continue
		}
		h.Send, h.Changes = append(h.Send, file), append(h.Changes, fileChange(file))
		// The daemon watches these directories. Any other file may be one that it reads at its start.
		watched := slices.ContainsFunc([]string{"images", "manifests", "helmhome/kit"}, func(dir string) bool {
			return strings.HasPrefix(file.Path, path.Join(h.DataDir, dir)+"/")
		})
		restart = restart || !watched && file.Found.Digest != file.Content.Digest()
	}
	for _, file := range h.Surplus {
		h.change("remove %s, which came with an earlier kit", file)
	}
	return restart
}

// planEntry is for a host that is not yet in the cluster.
func (p *planner) planEntry(h *HostPlan, founds bool) {
	switch {
	case founds && p.facts.Backup != nil:
		h.Action = Restore
		h.change("restore the backup of %s", p.facts.Backup.Created.Local().Format(timeFormat))
		return
	case founds:
		h.Action = Found
		h.change("found the cluster")
		return
	}
	h.Action = Join
	// A host that has begun to join holds the keys that the cluster knows it by.
	if begun := h.Installed.ClusterID != "" || h.Installed.Running && h.Record.Pending != nil && h.Record.Pending.Joining; !begun {
		p.planSuccession(h)
	}
	h.change("join as %s", h.Name())
}

// planSuccession clears the way for a host that was wiped, or that replaces a dead one of its name.
func (p *planner) planSuccession(h *HostPlan) {
	const advice = "set another hostname, or list that machine with `reset: true`"
	if node, found := p.facts.Cluster.node(h.Name()); found && h.RunsPods() {
		if _, same := h.address(node.Address); node.Ready && !same {
			p.add(problem(h.HostFacts, "hostname", "another machine, at %s, is the node %s; %s", node.Address, node.Name, advice))
		}
		h.OldNode = node.Name
		h.change("delete the old Node %s", node.Name)
	}
	if member, found := p.member(h.Name(), h.Address); found && h.IsController() {
		if member.Alive && member.Address != h.Address {
			p.add(problem(h.HostFacts, "hostname", "another machine, at %s, is the controller %s; %s", member.Address, member.Name, advice))
		}
		h.OldMember = &member
		h.change("dismiss the old controller %s at %s", member.Name, member.Address)
	}
}

// member finds a controller by its address, or else by its name.
func (p *planner) member(name string, addr netip.Addr) (Member, bool) {
	if p.facts.Cluster == nil {
		return Member{}, false
	}
	members := p.facts.Cluster.Members
	i := slices.IndexFunc(members, func(m Member) bool { return addr.IsValid() && m.Address == addr })
	if i < 0 {
		i = slices.IndexFunc(members, func(m Member) bool { return name != "" && m.Name == name })
	}
	if i < 0 {
		return Member{}, false
	}
	return members[i], true
}

func (p *planner) planMember(h *HostPlan, restart bool) {
	node, registered := p.facts.Cluster.node(h.Name())
	if registered && h.RunsPods() {
		if lines := diffLines(node.Lines(), node.Converge(h.formerMarks(), h.Setup.Marks).Lines(), 0); len(lines) > 0 {
			h.Changes = append(h.Changes, Change{Summary: "update the Node", Lines: lines})
		}
	}
	if h.Record.Cluster != p.file.Cluster.Metadata.Name || h.Record.ClusterID != h.ClusterID() {
		h.change("record that it belongs to %s", p.file.Cluster.Metadata.Name)
	}
	if cluster := p.facts.Cluster; cluster != nil && !h.IsController() && cluster.NodeKeys[h.Name()] != h.Installed.NodeKey {
		if _, same := h.address(node.Address); node.Ready && !same {
			p.add(problem(h.HostFacts, "", "the cluster takes another machine, at %s, for the node %s; if that one is gone, run `kubectl delete node %[2]s` and apply again", node.Address, node.Name))
		}
		h.Admit = true
		h.change("admit it again, as the cluster does not know its key")
	}
	if from := h.Installed.Shape.Storage; h.holdsCluster() && from != "" && from == p.facts.Settings.MigratesFrom {
		h.Migrate, restart = true, true
		h.change("move the objects from %s to %s; there is no way back", from, p.facts.Settings.Storage)
	}
	upgrades := h.Upload && h.Installed.Running && (h.Serves || !h.IsController())
	// A host on trial may be down because of this very file, which must then not replace the good one unguarded.
	h.Trial = (upgrades && h.Installed.Guards || h.Upload && h.Installed.OnTrial) && h.Installed.Setup.Executable == h.K0sInstallPath
	h.unfinished = h.Record.Pending != nil
	h.Reconfigure = restart || h.unfinished
	switch {
	case upgrades:
		h.Action = Upgrade
		if h.Drain = p.file.Cluster.Spec.Options.Drain.Enabled && registered && node.WorthDraining(p.facts.Cluster.Nodes); h.Drain {
			h.change("drain the node")
		}
		if h.Trial {
			h.change("restart the service, which returns to the old executable unless the new one gets healthy")
		} else {
			h.change("restart the service")
		}
	case !h.Installed.Running:
		h.Action = Start
		h.change("start the service")
	case h.IsController() && !h.Serves:
		h.Action = Start
		h.change("restart the service, as its API does not answer")
	case h.Installed.OnTrial:
		h.Action = Restart
		h.change("call off the trial of %s, and restart the service", h.Installed.RunningVersion)
	case restart:
		h.Action = Restart
		h.change("restart the service; pods keep running")
	case h.Installed.RunningVersion != "" && h.Installed.RunningVersion != h.Installed.Version:
		h.Action = Restart
		h.change("restart the service, which runs %s while its executable is %s", h.Installed.RunningVersion, h.Installed.Version)
	case h.Record.Pending != nil:
		h.Action = Restart
		h.change("restart the service, to finish a change that was cut off")
	case !registered && h.RunsPods() && p.facts.Cluster != nil:
		h.Action = Restart
		h.change("restart the service, as the cluster has no Node %s", h.Name())
	}
}

// formerMarks are those that were declared when the Node was last brought up to date.
func (h *HostFacts) formerMarks() kube.Marks {
	if h.Record.Pending != nil {
		return h.Record.Pending.Marks
	}
	return h.Installed.Setup.Marks
}

// formerVersion is the last one that the host is known to have worked with.
func (h *HostFacts) formerVersion() string {
	if h.Record.Pending != nil && h.Record.Pending.Version != "" {
		return h.Record.Pending.Version
	}
	if h.Installed.OnTrial {
		return h.Installed.Version
	}
	return cmp.Or(h.Installed.RunningVersion, h.Installed.Version)
}

func (p *planner) planRemoval(h *HostPlan) {
	h.Address = h.Installed.Address
	// A blank host proves nothing about a Node of its name, unless that has its address or is dead.
	mine := func(addr netip.Addr, alive bool) bool {
		_, same := h.address(addr)
		return same || h.ClusterID() != "" || !alive || h.gone()
	}
	// The Node and the member of a name that another host takes over are that one's to clear away.
	succeeded := func(role func(v1beta1.Host) bool) bool {
		return slices.ContainsFunc(p.Hosts, func(other *HostPlan) bool { return other.staying() && role(other.Host) && other.Name() == h.Name() })
	}
	if node, found := p.facts.Cluster.node(h.Name()); found && mine(node.Address, node.Ready) && !succeeded(v1beta1.Host.RunsPods) {
		h.OldNode, h.Address = node.Name, cmp.Or(h.Address, node.Address)
		if h.Drain = p.file.Cluster.Spec.Options.Drain.Enabled && !h.Record.Removing; h.Drain {
			h.change("drain the node")
		}
		h.change("delete the Node %s", node.Name)
	}
	declared, _ := netip.ParseAddr(h.PrivateAddress)
	if member, found := p.member(h.Name(), cmp.Or(h.Address, declared)); found && mine(member.Address, member.Alive) && !p.staysAs(member) && !succeeded(v1beta1.Host.IsController) {
		member.Alive = member.Alive && !h.gone()
		h.OldMember = &member
		h.change("dismiss the controller %s", member.Name)
	}
	if h.known() && !h.blank() {
		h.Upload = h.Executable.outdated()
		h.change("wipe the host: its pods, keys and data in %s", cmp.Or(h.Installed.DataDir, h.DataDir))
	}
	if len(h.Changes) > 0 {
		h.Action = Remove
	}
}

// staysAs reports whether a member is one of the controllers that stay.
func (p *planner) staysAs(member Member) bool {
	return slices.ContainsFunc(p.Hosts, func(h *HostPlan) bool { return h.staying() && h.IsController() && h.Address == member.Address })
}

func (p *planner) planUnreachable(h *HostPlan) {
	switch {
	case !h.Reset:
		p.add(problem(h.HostFacts, "", "%v", h.Unreachable))
	case h.gone():
		p.planRemoval(h)
	case !p.options.Force:
		p.add(problem(h.HostFacts, "", "%v\nif the host is gone for good, --force removes it from the cluster without wiping it", h.Unreachable))
	case h.Hostname == "":
		p.add(problem(h.HostFacts, "hostname", "it does not answer, so its name is not known; set hostname to its name in the cluster"))
	default:
		if p.planRemoval(h); h.Action == Remove {
			p.notice(h.Label(), "it does not answer, so it is not wiped; run `atoll reset` there before it is used again")
		} else {
			p.notice(h.Label(), "it does not answer, and the cluster has no dead node or controller of its name")
		}
	}
}
