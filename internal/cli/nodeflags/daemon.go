package nodeflags

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/node/settings"
	"atoll.dev/atoll/internal/profile"
)

// Daemon holds those of a worker, which a controller takes too.
type Daemon struct {
	Dirs Dirs

	TokenFile, profile, kubeletArgs, criSocket, iptablesMode string
	MetricsAddress                                           string
	labels, levels                                           map[string]string
	taints                                                   []string
	cloudProvider, IgnorePreflight                           bool
}

// podFlags mean something only on a host that runs pods.
var podFlags = []string{"profile", "labels", "taints", "kubelet-extra-args", "kubelet-root-dir", "cri-socket", "enable-cloud-provider", "iptables-mode"}

// Register adds them to a command.
func (f *Daemon) Register(flags *pflag.FlagSet) {
	f.Dirs.Register(flags)
	f.Dirs.RegisterKubeletRoot(flags)
	flags.StringVar(&f.TokenFile, "token-file", "", "file that holds the join token")
	flags.StringVar(&f.profile, "profile", profile.Default, "worker profile to use")
	flags.StringToStringVar(&f.labels, "labels", nil, "labels that the node registers with, as key=value,...")
	flags.StringSliceVar(&f.taints, "taints", nil, "taints that the node registers with, as key=value:Effect,...")
	flags.StringVar(&f.kubeletArgs, "kubelet-extra-args", "", "more flags for the kubelet, in one string")
	flags.StringVar(&f.criSocket, "cri-socket", "", "use a runtime of your own, as remote:SOCKET")
	flags.BoolVar(&f.cloudProvider, "enable-cloud-provider", false, "let an external cloud provider initialise the node")
	flags.StringVar(&f.iptablesMode, "iptables-mode", "auto", "which of the host's iptables to use: nft, legacy or auto")
	flags.StringToStringVarP(&f.levels, "logging", "l", nil, "log levels, as component=level,...")
	flags.BoolVar(&f.IgnorePreflight, "ignore-pre-flight-checks", false, "start even if the checks of sysinfo reject this host")
	flags.StringVar(&f.MetricsAddress, "metrics-bind-address", settings.DefaultMetricsAddress, "where the daemon serves its Prometheus metrics, as ADDRESS:PORT, or 0 for nowhere")
	flags.String("cidr-range", "", "")
	_ = flags.MarkDeprecated("cidr-range", "it has no effect: the pod range is spec.network.podCIDR")
}

// WorkerOptions does no I/O.
func (f *Daemon) WorkerOptions() (settings.Worker, error) {
	w := settings.Worker{Profile: f.profile, Labels: f.labels, CloudProvider: f.cloudProvider, LogLevels: f.levels}
	var problems []error
	check := func(flag string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", flag, err))
		}
	}
	var err error
	w.Paths, err = layout.New(f.Dirs.DataDir, f.Dirs.KubeletRoot, f.Dirs.StatusSocket)
	check("--data-dir", err)
	w.KubeletArgs, err = parseKubeletArgs(f.kubeletArgs)
	check("--kubelet-extra-args", err)
	w.Taints, err = parseTaints(f.taints)
	check("--taints", err)
	w.CRISocket, err = ParseCRISocket(f.criSocket)
	check("--cri-socket", err)
	w.IPTablesMode, err = parseIPTablesMode(f.iptablesMode)
	check("--iptables-mode", err)
	check("--metrics-bind-address", checkBindAddress(f.MetricsAddress))
	check("--labels", checkLabels(f.labels))
	check("--logging", w.LogLevels.Validate())
	return w, errors.Join(problems...)
}

func checkBindAddress(text string) error {
	full := text
	if strings.HasPrefix(text, ":") {
		full = "0.0.0.0" + text
	}
	if addr, err := netip.ParseAddrPort(full); text != "0" && (err != nil || addr.Port() == 0) {
		return fmt.Errorf("%q is not an address and a port such as 0.0.0.0:10270, nor 0 for none", text)
	}
	return nil
}

func parseKubeletArgs(text string) ([]string, error) {
	args, err := cmdline.Split(text)
	// reset and the rest of the node must know the directory too.
	if _, moved := cmdline.Value(args, "root-dir"); moved {
		return nil, errors.New("give the kubelet's directory as --kubelet-root-dir, not as --root-dir")
	}
	return args, err
}

func checkLabels(labels map[string]string) error {
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		prefix, _, prefixed := strings.Cut(key, "/")
		reserved := prefixed && (strings.HasSuffix("."+prefix, ".kubernetes.io") || strings.HasSuffix("."+prefix, ".k8s.io"))
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(labels[key])...); len(faults) > 0 {
			problems = append(problems, fmt.Errorf("%s=%s: %s", key, labels[key], faults[0]))
		} else if reserved && !kubeletapis.IsKubeletLabel(key) {
			problems = append(problems, fmt.Errorf("a node may not give itself %s; use `kubectl label node`, or %s=ROLE for a role", key, profile.RoleLabel))
		}
	}
	return errors.Join(problems...)
}

func parseTaints(specs []string) ([]corev1.Taint, error) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	var taints []corev1.Taint
	for _, spec := range specs {
		pair, effect, _ := strings.Cut(spec, ":")
		key, value, _ := strings.Cut(pair, "=")
		if !slices.Contains(effects, corev1.TaintEffect(effect)) || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
			return nil, fmt.Errorf("%q is not key=value:Effect or key:Effect, with an effect out of %s", spec, effects)
		}
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return taints, nil
}

// ParseCRISocket returns the socket's path. Docker speaks CRI through cri-dockerd, so both kinds are the same here.
func ParseCRISocket(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	kind, socket, _ := strings.Cut(text, ":")
	if socket = strings.TrimPrefix(socket, "unix://"); kind != "remote" && kind != "docker" || !strings.HasPrefix(socket, "/") {
		return "", fmt.Errorf("%q is not of the form remote:/path/to/socket or remote:unix:///path/to/socket", text)
	}
	return socket, nil
}

func parseIPTablesMode(text string) (string, error) {
	switch text {
	case "", "auto":
		return "", nil
	case "nft", "legacy":
		return text, nil
	}
	return "", fmt.Errorf("%q is none of nft, legacy and auto", text)
}

// AtMostOneToken does not quote the arguments, as cobra would: one may be a secret.
func AtMostOneToken(_ *cobra.Command, args []string) error {
	if len(args) > 1 {
		return fmt.Errorf("there are %d arguments, but only a join token may stand beside the flags; write a flag's value as --flag=value", len(args))
	}
	return nil
}

// TokenVariable may hold the join token.
const TokenVariable = "K0S_TOKEN"

// ErrTwoTokens is for a token that comes by two ways.
var ErrTwoTokens = errors.New("give it only once: as the argument, with --token-file, or in " + TokenVariable)
