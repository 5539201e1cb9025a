package nodeflags

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/node/settings"
)

// Controller holds a controller's.
type Controller struct {
	Daemon      Daemon
	Config      Config
	own         settings.Controller
	managerArgs string
}

// refusedFlags are k0s's switches that atoll does not carry out, each with what to do instead.
var refusedFlags = []struct{ name, instead string }{
	{"enable-k0s-cloud-provider", "set a node's address with --kubelet-extra-args=--node-ip=ADDRESS, or run a cloud provider with --enable-cloud-provider"},
	{"enable-metrics-scraper", "scrape each component's own /metrics"},
}

// Register adds them to a command.
func (f *Controller) Register(flags *pflag.FlagSet) {
	f.Daemon.Register(flags)
	f.Config.Register(flags)
	f.Config.RegisterGates(flags)
	flags.BoolVar(&f.own.EnableWorker, "enable-worker", false, "also run pods, those that tolerate the control-plane taint")
	flags.BoolVar(&f.own.NoTaints, "no-taints", false, "with --enable-worker, run any pod")
	flags.BoolVar(&f.own.Single, "single", false, "be the whole cluster: run any pod, keep objects in SQLite, and admit no other host")
	flags.BoolVar(&f.own.DynamicConfig, "enable-dynamic-config", false, "keep the cluster-wide settings in the cluster, where the config file only seeds them")
	flags.BoolVar(&f.own.EnableFleet, "enable-fleet", false, "make and keep the clusters that this one's ClusterDeployments declare")
	flags.DurationVar(&f.own.FleetPeriod, "fleet-period", time.Minute, "how often the fleet looks at its machines")
	flags.BoolVar(&f.own.InitOnly, "init-only", false, "make the keys and certificates, then exit")
	flags.StringSliceVar((*[]string)(&f.own.Disabled), "disable-components", nil, "parts not to run, out of "+strings.Join(component.Optional(), ", "))
	flags.StringSliceVar(&f.own.ExcludeFromPlans, "exclude-from-plans", nil, "kinds of host that no plan of autopilot may name, out of controller and worker")
	flags.StringVar(&f.managerArgs, "kube-controller-manager-extra-args", "", "more flags for the controller manager, in one string")
	flags.DurationVar(&f.own.APIServerStopTimeout, "api-server-stop-timeout", 20*time.Second, "how long the API server may take to stop")
	for _, refused := range refusedFlags {
		flags.Bool(refused.name, false, "")
		_ = flags.MarkHidden(refused.name)
	}
	flags.Int("k0s-cloud-provider-port", 0, "")
	flags.Duration("k0s-cloud-provider-update-frequency", 0, "")
	for _, name := range []string{"k0s-cloud-provider-port", "k0s-cloud-provider-update-frequency"} {
		_ = flags.MarkDeprecated(name, "it has no effect: atoll has no cloud provider of its own")
	}
}

// Options does no I/O.
func (f *Controller) Options(cmd *cobra.Command, log *slog.Logger) (settings.Controller, error) {
	o := f.own
	var problems []error
	for _, refused := range refusedFlags {
		if on, _ := cmd.Flags().GetBool(refused.name); on {
			problems = append(problems, fmt.Errorf("--%s is not supported; %s", refused.name, refused.instead))
		}
	}
	if err := o.Disabled.Validate(); err != nil {
		problems = append(problems, fmt.Errorf("--disable-components: %w", err))
	}
	for _, kind := range o.ExcludeFromPlans {
		if kind != order.Controllers && kind != order.Workers {
			problems = append(problems, fmt.Errorf("--exclude-from-plans: %q is neither %s nor %s", kind, order.Controllers, order.Workers))
		} else if o.Disabled.Has(component.Autopilot) {
			log.Warn("--exclude-from-plans has no effect on a controller whose autopilot is disabled")
		}
	}
	if o.FleetPeriod < time.Second {
		problems = append(problems, errors.New("--fleet-period must be a second or more"))
	} else if cmd.Flags().Changed("fleet-period") && !o.EnableFleet {
		log.Warn("--fleet-period has no effect without --enable-fleet")
	}
	var err error
	if o.ControllerManagerArgs, err = cmdline.Split(f.managerArgs); err != nil {
		problems = append(problems, fmt.Errorf("--kube-controller-manager-extra-args: %w", err))
	}
	if !o.EnableWorker && !o.Single {
		for _, name := range append(podFlags, "no-taints") {
			if cmd.Flags().Changed(name) && (name != "kubelet-extra-args" || !onlyNamesHost(cmd.Flag(name).Value.String())) {
				log.Warn("--" + name + " is for a host that runs pods, which this one does only with --enable-worker")
			}
		}
	}
	return o, errors.Join(problems...)
}

// onlyNamesHost reports whether the kubelet's flags only set the name, which a controller without pods takes too.
func onlyNamesHost(kubeletArgs string) bool {
	words, _ := cmdline.Split(kubeletArgs)
	return len(words) == 1 && strings.HasPrefix(words[0], "--hostname-override=")
}
