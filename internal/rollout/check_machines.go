package rollout

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/internal/rollout/machine"
)

const (
	maxClockSkew = 30 * time.Second
	// What a new host needs in its data directory to get going; `sysinfo` advises more.
	controllerSpace = 512 << 20
	nodeSpace       = 1 << 30
)

func (p *planner) checkMachine(h *HostPlan) {
	m := h.Machine
	if m.Kernel != "Linux" {
		p.add(problem(h.HostFacts, "", "it runs %s, and atoll runs only on Linux", m.Kernel))
		return
	}
	if m.Init == "" {
		p.add(problem(h.HostFacts, "", "it has neither systemd nor OpenRC, so no service can be installed; run `atoll controller` or `atoll worker` from its own init"))
	}
	if h.Unreadable != nil {
		p.add(problem(h.HostFacts, "", "%v", h.Unreadable))
	}
	if e := h.Executable; e.Content != nil && e.Arch != m.Arch {
		p.add(&Problem{Host: h.Label(), Field: executableField(h.Host),
			Message: "the host is " + m.Arch + ", and the executable is for " + e.Arch + "; set k0sBinaryPath to an atoll built for " + m.Arch})
	}
	if h.UseExistingK0s && (!h.Executable.Installed.Exists || h.Installed.Version == "") {
		p.add(problem(h.HostFacts, "useExistingK0s", "%s is not there, or is not atoll; put atoll there, or remove useExistingK0s", h.K0sInstallPath))
	}
	p.checkDisks(h)
}

func (p *planner) checkDisks(h *HostPlan) {
	needs, disks := map[string]int64{}, map[string]machine.Disk{}
	write := func(dir, field string, size int64, runsPrograms bool) {
		disk := h.Machine.Disk(dir)
		needs[disk.MountPoint] += size
		disks[disk.MountPoint] = disk
		switch {
		case disk.Unmounted != "":
			p.add(problem(h.HostFacts, "", "/etc/fstab has a disk for %s, but it is not mounted, and would later hide %s; mount it", disk.Unmounted, dir).unlessForced())
		case disk.ReadOnly:
			p.add(problem(h.HostFacts, field, "%s is on a read-only file system (%s); remount it, or choose another place", dir, disk.MountPoint).unlessForced())
		case disk.NoExec && runsPrograms:
			p.add(problem(h.HostFacts, field, "%s is mounted noexec (%s), and programs must run from it; remount it, or choose another place", dir, disk.MountPoint).unlessForced())
		}
	}
	if h.Upload {
		size := h.Executable.Content.Size()
		write(path.Dir(h.K0sInstallPath), "k0sInstallPath", size-min(size, h.Executable.Staged.Size), true)
	}
	for _, file := range h.Send {
		write(path.Dir(file.Path), "files", file.Content.Size(), false)
	}
	if h.isNew() {
		space := int64(controllerSpace)
		if h.RunsPods() {
			space = nodeSpace
		}
		write(h.DataDir, "dataDir", space, h.RunsPods())
		if kind := h.Machine.Disk(h.DataDir).Type; kind == "tmpfs" || kind == "ramfs" {
			p.notice(h.Label(), "%s is in memory, so a reboot loses the node", h.DataDir)
		}
	}
	for _, point := range slices.Sorted(maps.Keys(needs)) {
		if free := disks[point].Free; free >= 0 && free < needs[point] {
			p.add(problem(h.HostFacts, "", "%s has %s free, and %s are needed; free some space", point, Size(free), Size(needs[point])).unlessForced())
		}
	}
}

// checkClocks compares the hosts with each other, since this machine's clock does not matter to them.
func (p *planner) checkClocks() {
	hosts := filter(p.facts.Hosts, (*HostFacts).staying)
	if len(hosts) == 0 {
		return
	}
	// This machine's clock only breaks a tie.
	clocks := []time.Duration{0}
	for _, h := range hosts {
		clocks = append(clocks, h.Machine.Clock)
	}
	if len(hosts)%2 == 1 {
		clocks = clocks[1:]
	}
	slices.Sort(clocks)
	median := clocks[len(clocks)/2]
	for _, h := range hosts {
		if skew := h.Machine.Clock - median; skew.Abs() > maxClockSkew {
			direction := "behind"
			if skew > 0 {
				direction = "ahead of"
			}
			p.add(problem(h, "", "its clock is %s %s the others', and certificates would be refused; set it with `date -s`, or with NTP", skew.Abs(), direction).unlessForced())
		}
	}
}

func (p *planner) checkNames() {
	taken := map[string]*HostPlan{}
	for _, h := range p.hosts(func(h *HostPlan) bool { return h.known() }) {
		name := h.Name()
		if first := taken[name]; first != nil {
			p.add(problem(h.HostFacts, "hostname", "%s is also named %s; give each host its own hostname", first.Label(), name))
		}
		taken[name] = h
		if !h.Reset && (name == "localhost" || strings.HasPrefix(name, "localhost.") || len(validation.IsDNS1123Subdomain(name)) > 0) {
			p.add(problem(h.HostFacts, "hostname", "%q cannot name a node; set hostname to a name of lower-case letters, digits, dots and dashes", name))
		}
	}
}

func (p *planner) checkNetwork(h *HostPlan) {
	settings := p.facts.Settings
	for field, cidr := range map[string]netip.Prefix{"podCIDR": settings.Pods, "serviceCIDR": settings.Services} {
		if cidr.Contains(h.Address) {
			p.add(&Problem{Host: h.Label(), Field: configField.Key("network").Key(field),
				Message: "its address " + h.Address.String() + " lies in the " + field + " " + cidr.String() + "; choose a range that the site does not use"})
		}
	}
	for _, to := range p.hosts(func(to *HostPlan) bool { return to.staying() && to.IsController() && to.Address.IsValid() }) {
		var failed []uint16
		for _, target := range p.facts.ports(h.HostFacts, to.HostFacts, to.Address) {
			// Nothing listens yet on a controller that is still to be started, or on a port that is still to be configured.
			if reach := h.Reach[target]; reach == Silent || reach == Closed && to.Serves && to.Action == Keep && target.Port() == settings.APIPort {
				failed = append(failed, target.Port())
			}
		}
		if len(failed) > 0 {
			p.add(unreached(h, to, failed))
		}
	}
	if front, field := p.facts.front(); h.FrontReach == Silent && len(p.Hosts) > 1 {
		p.add((&Problem{Host: h.Label(), Field: configField.Key("api").Key(field),
			Message: "it cannot reach " + front + "; correct spec.api." + field + ", or start the balancer there first"}).unlessForced())
	}
	if h.Action == Join && h.RunsPods() && p.facts.Cluster != nil {
		for _, node := range p.facts.Cluster.Nodes {
			if node.Address == h.Address && node.Address.IsValid() && node.Name != h.Name() {
				p.add(problem(h.HostFacts, "hostname", "the cluster knows %s as the node %s; set hostname to that name, or run `kubectl delete node %[2]s`", h.Address, node.Name))
			}
		}
	}
}

func unreached(from, to *HostPlan, ports []uint16) *Problem {
	numbers := strings.ReplaceAll(strings.Trim(fmt.Sprint(ports), "[]"), " ", ", ")
	p := problem(to.HostFacts, "privateAddress", "it cannot reach %s at %s (TCP %s); open those ports, or set privateAddress or privateInterface of %[1]s, which has %[4]s",
		to.Label(), to.Address, numbers, listAddresses(to.HostFacts))
	p.Host = from.Label()
	return p.unlessForced()
}
