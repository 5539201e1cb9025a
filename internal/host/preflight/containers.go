//go:build linux

package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

func (h host) cgroups() []Result {
	version := passed("cgroups", "Control Groups", "version 2")
	needed := []string{"cpu", "cpuset", "memory", "pids"}
	available := strings.Fields(h.read(cgroupRoot + "/cgroup.controllers"))
	if !h.exists(cgroupRoot + "/cgroup.controllers") {
		mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(h.read("/proc/self/mountinfo")), mountinfo.FSTypeFilter("cgroup"))
		if err != nil {
			return []Result{version.failed(err)}
		}
		if len(mounts) == 0 {
			version.Prop = "not mounted"
			return []Result{version.as(Rejected, "pods need them; run `mount -t cgroup2 none "+cgroupRoot+"`")}
		}
		for _, m := range mounts {
			available = append(available, strings.Split(m.VFSOptions, ",")...)
		}
		needed = append(needed, "cpuacct", "devices", "freezer")
		version.Prop = "version 1"
		version = version.as(Warning, "it works, but Kubernetes has deprecated it; boot with systemd.unified_cgroup_hierarchy=1")
	}
	results := []Result{version}
	for _, name := range needed {
		r := passed("cgroups/"+name, fmt.Sprintf("cgroup controller %q", name), "available")
		if !slices.Contains(available, name) {
			r.Prop = "missing"
			r = r.as(Rejected, "pods need it; boot with cgroup_enable="+name+", or delegate it if this host is a container")
		}
		results = append(results, r)
	}
	return results
}

func (h host) namespaces() []Result {
	var results []Result
	for _, name := range []string{"mnt", "pid", "net", "ipc", "uts"} {
		r := passed("namespaces/"+name, fmt.Sprintf("Namespace %q", name), "available")
		limit := "max_" + name + "_namespaces"
		switch {
		case !h.exists("/proc/self/ns"):
			r.Prop = "unknown"
			r = r.as(Warning, "/proc does not list namespaces; mount /proc")
		case !h.exists("/proc/self/ns/" + name):
			r.Prop = "missing"
			r = r.as(Rejected, "pods need it; use a kernel built with it")
		case strings.TrimSpace(h.read("/proc/sys/user/"+limit)) == "0":
			r.Prop = "turned off"
			r = r.as(Rejected, "pods need it; run `sysctl -w user."+limit+"=65536`")
		}
		results = append(results, r)
	}
	return results
}
