package k3s

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

const (
	server, agent = "server", "agent"
	// foundFlag goes into joinFile, and not into configFile.
	foundFlag = "--cluster-init"
)

// flags are K3s's by name, as its config.yaml has them. A switch has the value "true".
type flags map[string][]string

func (f flags) add(name string, values ...string) {
	if len(values) > 0 {
		f[name] = append(f[name], values...)
	}
}

func (f flags) last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func flagsOf(words []string) flags {
	f := flags{}
	for _, word := range words {
		if name, value, hasValue := strings.Cut(strings.TrimPrefix(word, "--"), "="); hasValue {
			f.add(name, value)
		} else if word != foundFlag {
			f.add(name, "true")
		}
	}
	return f
}

func (f flags) words() (words []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for _, value := range f[name] {
			words = append(words, "--"+name+"="+value)
		}
	}
	return words
}

// file is config.yaml.
func (f flags) file() []byte {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(f)) {
		quoted := make([]string, len(f[name]))
		for i, value := range f[name] {
			if quoted[i] = value; value != "true" && value != "false" {
				quoted[i] = strconv.Quote(value)
			}
		}
		if len(quoted) == 1 {
			fmt.Fprintf(&text, "%s: %s\n", name, quoted[0])
		} else {
			fmt.Fprintf(&text, "%s:\n  - %s\n", name, strings.Join(quoted, "\n  - "))
		}
	}
	return []byte(clusterfile.GeneratedHeader + text.String())
}

// values reads a YAML scalar or a list of them.
type values []string

func (v *values) UnmarshalJSON(data []byte) error {
	if err := yaml.Unmarshal(data, (*[]string)(v)); err == nil {
		return nil
	}
	*v = []string{""}
	return yaml.Unmarshal(data, &(*v)[0])
}

// readFlags is empty for a file that cannot be read, which is then written anew.
func readFlags(file []byte) flags {
	var read map[string]values
	f := flags{}
	if yaml.Unmarshal(file, &read) == nil {
		for name, given := range read {
			f.add(name, given...)
		}
	}
	return f
}

func (f flags) marks() kube.Marks {
	m := kube.Marks{Labels: map[string]string{}}
	for _, label := range f["node-label"] {
		key, value, _ := strings.Cut(label, "=")
		m.Labels[key] = value
	}
	for _, taint := range f["node-taint"] {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		m.Taints = append(m.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return m
}

// commonFlagsLine begins the last line of a server's copy of the cluster's config.
const commonFlagsLine = "# All servers have the flags "

func commonFlagsIn(config []byte) string {
	_, line, _ := strings.Cut(string(config), "\n"+commonFlagsLine)
	common, _ := strconv.Unquote(strings.TrimSpace(line)) // Without the line there are none.
	return common
}

// Setup has the content of config.yaml as Args. Config is the cluster's, which stays on each server for atoll to read.
func (Driver) Setup(p rollout.Placement) (rollout.Setup, error) {
	h := p.Host
	f := flagsOf(h.Flags())
	f.add("node-ip", p.Address.String())
	if h.Hostname != "" {
		f.add("node-name", h.Hostname)
	}
	if h.DataDir != v1beta1.K3sDataDir {
		f.add("data-dir", h.DataDir)
	}
	s, role := rollout.Setup{Executable: h.K0sInstallPath, Environment: rollout.Environment(h.Environment)}, agent
	if h.IsController() {
		spec, err := parseConfig(p.Config)
		if err != nil {
			return s, err
		}
		if s.Config, err = clusterfile.ControllerConfig(p.Config, p.Address, v1beta1.RoleSingle); err != nil {
			return s, err
		}
		if common := h.K3sCommonFlags(); common != "" {
			s.Config = fmt.Appendf(s.Config, "%s%q\n", commonFlagsLine, common)
		}
		role = server
		f.add("cluster-cidr", spec.Network.PodCIDR)
		f.add("service-cidr", spec.Network.ServiceCIDR)
		f.add("cluster-domain", spec.Network.ClusterDomain)
		f.add("tls-san", slices.Concat(spec.API.SANs, spec.Network.ControlPlaneLoadBalancing.Addresses())...)
		for _, name := range slices.Sorted(maps.Keys(spec.API.ExtraArgs)) {
			f.add("kube-apiserver-arg", name+"="+spec.API.ExtraArgs[name])
		}
		if h.Role == v1beta1.RoleControllerWorker && !h.NoTaints {
			f.add("node-taint", "node-role.kubernetes.io/control-plane:"+string(corev1.TaintEffectNoSchedule))
		}
	}
	if s.Args, s.Marks = append([]string{role}, f.words()...), f.marks(); p.Founds {
		s.Args = append(s.Args, foundFlag)
	}
	return s, nil
}
