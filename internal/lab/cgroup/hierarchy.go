// Package cgroup keeps a lab's processes in control groups, on cgroup v1 and v2 alike.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Top is where Linux systems mount their hierarchies.
const Top = "/sys/fs/cgroup"

// Hierarchy is one mounted tree of control groups.
type Hierarchy struct {
	Mountpoint string
	// Controllers is as in /proc/self/cgroup, such as "cpu,cpuacct" or "name=systemd". It is empty for v2.
	Controllers string
	// root is the group that is visible at Mountpoint.
	root string
}

// Sole reports whether this is the one hierarchy of a cgroup v2 system.
func (h Hierarchy) Sole() bool { return h.Controllers == "" && h.Mountpoint == Top }

// membership is a process's group in one hierarchy.
type membership struct {
	Hierarchy
	dir string
}

// Hierarchies lists the hierarchies that are mounted on this machine.
func Hierarchies() ([]Hierarchy, error) {
	memberships, err := membershipsOf(os.Getpid())
	var all []Hierarchy
	for _, m := range memberships {
		all = append(all, m.Hierarchy)
	}
	return all, err
}

func membershipsOf(pid int) ([]membership, error) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(Top))
	if err != nil {
		return nil, err
	}
	return parseMemberships(string(table), mounts)
}

func parseMemberships(table string, mounts []*mountinfo.Info) ([]membership, error) {
	var all []membership
	for line := range strings.Lines(table) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			return nil, fmt.Errorf("unexpected cgroup line %q", line)
		}
		hierarchy, mounted := findMount(fields[1], mounts)
		if !mounted {
			continue
		}
		below, err := filepath.Rel(hierarchy.root, fields[2])
		if err != nil || !filepath.IsLocal(below) {
			return nil, fmt.Errorf("cgroup %s is not visible under %s", fields[2], hierarchy.Mountpoint)
		}
		m := membership{hierarchy, filepath.Join(hierarchy.Mountpoint, below)}
		if m.Sole() {
			// Some VPN clients add a v1 hierarchy to a v2 system. Kubernetes has no use for it.
			return []membership{m}, nil
		}
		all = append(all, m)
	}
	if len(all) == 0 {
		return nil, errors.New("no cgroup file system is mounted on " + Top + "; Kubernetes needs one")
	}
	return all, nil
}

func findMount(controllers string, mounts []*mountinfo.Info) (Hierarchy, bool) {
	first, _, _ := strings.Cut(controllers, ",")
	// A later mount hides an earlier one.
	for _, m := range slices.Backward(mounts) {
		if m.Mountpoint != Top && filepath.Dir(m.Mountpoint) != Top {
			continue
		}
		v2 := m.FSType == "cgroup2" && controllers == ""
		v1 := m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first)
		if v1 || v2 {
			return Hierarchy{Mountpoint: m.Mountpoint, Controllers: controllers, root: m.Root}, true
		}
	}
	return Hierarchy{}, false
}
