package atoll

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Setup gives every host but a single one a token file, the founder too once it has started. A controller
// that loses its data then asks for a token, where it would otherwise found a second cluster.
func (d Driver) Setup(p rollout.Placement) (rollout.Setup, error) {
	h := p.Host
	args := h.InstallArgs(v1beta1.InstallOptions{Address: p.Address, Joins: !p.Founds && h.Role != v1beta1.RoleSingle, DynamicConfig: p.DynamicConfig})
	variables := map[string]string{}
	maps.Copy(variables, h.Environment)
	for _, arg := range args {
		if pair, ok := strings.CutPrefix(arg, "--env="); ok {
			name, value, hasValue := strings.Cut(pair, "=")
			if _, declared := variables[name]; !hasValue && !declared {
				return rollout.Setup{}, fmt.Errorf("installFlags has --env %s without a value; give it one, or set it under environment", name)
			} else if hasValue {
				variables[name] = value
			}
		}
	}
	s := rollout.Setup{Executable: h.K0sInstallPath, Environment: rollout.Environment(variables)}
	var err error
	if s.Args, err = d.NormalArgs(args); err != nil {
		return s, err
	}
	if s.Marks = readArgs(s.Args).marks(); h.IsController() {
		s.Config, err = clusterfile.ControllerConfig(p.Config, p.Address, h.Role)
	}
	return s, err
}

// daemonArgs are the flags of a daemon that bear on a rollout.
type daemonArgs struct {
	controller, single, enableWorker, noTaints, ignorePreflight    bool
	dataDir, kubeletRoot, config, tokenFile, statusSocket, kubelet string
	labels                                                         map[string]string
	taints                                                         []string
	disabled                                                       component.Disabled
}

// readArgs takes what it can: a service may have been edited by hand.
func readArgs(args []string) daemonArgs {
	var a daemonArgs
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.Usage = func() {}
	flags.BoolVar(&a.single, "single", false, "")
	flags.BoolVar(&a.enableWorker, "enable-worker", false, "")
	flags.BoolVar(&a.noTaints, "no-taints", false, "")
	flags.BoolVar(&a.ignorePreflight, "ignore-pre-flight-checks", false, "")
	flags.StringVar(&a.dataDir, "data-dir", v1beta1.DefaultDataDir, "")
	flags.StringVar(&a.kubeletRoot, "kubelet-root-dir", "", "")
	flags.StringVarP(&a.config, "config", "c", v1beta1.DefaultConfigPath, "")
	flags.StringVar(&a.tokenFile, "token-file", "", "")
	flags.StringVar(&a.statusSocket, "status-socket", "", "")
	flags.StringVar(&a.kubelet, "kubelet-extra-args", "", "")
	flags.StringToStringVar(&a.labels, "labels", nil, "")
	flags.StringSliceVar(&a.taints, "taints", nil, "")
	flags.StringSliceVar((*[]string)(&a.disabled), "disable-components", nil, "")
	_ = flags.Parse(args)
	a.controller = len(args) > 0 && args[0] != "worker"
	a.kubeletRoot = cmp.Or(a.kubeletRoot, path.Join(a.dataDir, "kubelet"))
	return a
}

func (a daemonArgs) role() v1beta1.Role {
	switch {
	case !a.controller:
		return v1beta1.RoleWorker
	case a.single:
		return v1beta1.RoleSingle
	case a.enableWorker:
		return v1beta1.RoleControllerWorker
	}
	return v1beta1.RoleController
}

func (a daemonArgs) kubeletFlag(name string) string {
	words, _ := cmdline.Split(a.kubelet)
	value, _ := cmdline.Value(words, name)
	return value
}

// marks are the labels and taints that a node with these flags registers with.
func (a daemonArgs) marks() kube.Marks {
	if a.role() == v1beta1.RoleController {
		return kube.Marks{}
	}
	m := kube.Marks{Labels: map[string]string{}}
	specs := slices.Clone(a.taints)
	if a.controller {
		m.Labels[profile.RoleLabel] = profile.ControllerRole
	}
	if a.role() == v1beta1.RoleControllerWorker && !a.noTaints {
		specs = append(specs, "node-role.kubernetes.io/control-plane:"+string(corev1.TaintEffectNoSchedule))
	}
	// The kubelet's own flag replaces the taints in its config, and adds to the labels.
	if own := a.kubeletFlag("register-with-taints"); own != "" {
		specs = strings.Split(own, ",")
	}
	maps.Copy(m.Labels, a.labels)
	for pair := range strings.SplitSeq(a.kubeletFlag("node-labels"), ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			m.Labels[key] = value
		}
	}
	for _, spec := range specs {
		pair, effect, _ := strings.Cut(spec, ":")
		key, value, _ := strings.Cut(pair, "=")
		m.Taints = append(m.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return m
}
