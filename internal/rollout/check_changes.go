package rollout

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

const configField yamldoc.Path = "spec.k0s.config.spec"

const (
	rejoin         = "set it back, or remove the host with `reset: true` and add it again"
	outsideService = "atoll runs there, but not as a service; stop that process first"
)

// checkChanges refuses what a host cannot become without being wiped.
func (p *planner) checkChanges(h *HostPlan) {
	have := h.Installed
	if h.Record.Removing {
		p.add(problem(h.HostFacts, "reset", "its removal was cut off; finish that with `reset: true`, then add it again"))
		return
	}
	if fault := wrongVersion(p.file.Cluster, h, have.Version); fault != nil && !h.Upload && have.Version != "" {
		p.add(fault)
	}
	if have.State && have.DataDir != h.DataDir {
		p.add(problem(h.HostFacts, "dataDir", "its data is in %s and cannot move to %s; %s", have.DataDir, h.DataDir, rejoin))
	}
	if have.LostData {
		p.add(problem(h.HostFacts, "", "its datastore is gone, and only its keys are left; run `atoll stop` and `atoll reset` there, "+
			"then apply again, with --restore-from if no other controller has the data"))
	}
	if h.IsController() && slices.ContainsFunc(h.Files, func(f File) bool { return f.Path == h.ConfigPath() }) {
		p.add(problem(h.HostFacts, "files", "%s is written by apply itself; move that file's content to spec.k0s.config", h.ConfigPath()))
	}
	if !have.Member {
		return
	}
	if have.Role != h.Role && (have.Role == v1beta1.RoleWorker || h.Role != v1beta1.RoleControllerWorker) {
		p.add(problem(h.HostFacts, "role", "it is a %s and cannot become a %s; %s", have.Role, h.Role, rejoin))
	}
	if h.Hostname != "" && h.Hostname != h.Name() {
		p.add(problem(h.HostFacts, "hostname", "it joined as %s and cannot become %s; %s", h.Name(), h.Hostname, rejoin))
	}
	if want := cmp.Or(h.KubeletRootDir, path.Join(h.DataDir, "kubelet")); have.Service && have.Role != v1beta1.RoleController && have.KubeletDir != want {
		p.add(problem(h.HostFacts, "kubeletRootDir", "its pods' volumes are in %s and cannot move to %s; %s", have.KubeletDir, want, rejoin))
	}
	if h.holdsCluster() {
		if h.Migrate {
			have.Shape.Storage = p.facts.Settings.Storage
		}
		p.checkShape(have.Shape, "the cluster")
		others := len(p.hosts(func(other *HostPlan) bool { return other.IsController() })) > 1
		if want := p.facts.Settings.CommonFlags; others && have.Shape.Storage != "" && have.Shape.CommonFlags != want {
			p.add(problem(h.HostFacts, "installFlags", "the controllers have agreed on the flags %q, and none would start beside them with %q; set them back", have.Shape.CommonFlags, want))
		}
		if others && have.Address.IsValid() && h.Address.IsValid() && have.Address != h.Address {
			p.add(problem(h.HostFacts, "privateAddress", "the other controllers know it at %s, so it cannot move to %s; %s", have.Address, h.Address, rejoin))
		}
	}
	p.checkVersions(h)
}

// wrongVersion compares an executable's own word with the version that the file names.
func wrongVersion(cluster *v1beta1.Cluster, h *HostPlan, actual string) *Problem {
	if exact := cluster.Spec.K0s.ExactVersion(); exact != "" && exact != actual && !h.Reset {
		return &Problem{Host: h.Label(), Field: "spec.k0s.version",
			Message: fmt.Sprintf("the file asks for %s, and the executable is %s; correct the version, or name another executable", exact, actual)}
	}
	return nil
}

func (p *planner) checkShape(have Shape, owner string) {
	want := p.facts.Settings.Shape
	for _, field := range []struct {
		path       yamldoc.Path
		have, want string
	}{
		{"storage", have.Storage, want.Storage},
		{"network.podCIDR", have.Pods.String(), want.Pods.String()},
		{"network.serviceCIDR", have.Services.String(), want.Services.String()},
		{"network.dualStack", cmp.Or(have.DualStack, "off"), cmp.Or(want.DualStack, "off")},
	} {
		if have.Storage != "" && field.have != field.want {
			p.add(&Problem{Field: configField + "." + field.path,
				Message: fmt.Sprintf("%s has the %s %s, which cannot become %s; set it back", owner, field.path, field.have, field.want)})
		}
	}
}
