// Package component names a node's parts, as flags, logs and `status` do.
package component

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The supervised programs. The executable runs one when it is started under that name.
const (
	Etcd              = "etcd"
	Kine              = "kine"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	MetricsServer     = "metrics-server"
	Containerd        = "containerd"
	Kubelet           = "kubelet"
	// NodeServices holds kube-proxy and CoreDNS.
	NodeServices = "node-services"
	// Fleet is the manager of other clusters.
	Fleet = "fleet"
)

// Parts inside the daemon or NodeServices that can be switched off.
const (
	Applier            = "applier-manager"
	Autopilot          = "autopilot"
	ControlAPI         = "control-api"
	CoreDNS            = "coredns"
	CSRApprover        = "csr-approver"
	EndpointReconciler = "endpoint-reconciler"
	Helm               = "helm"
	Konnectivity       = "konnectivity-server"
	KubeProxy          = "kube-proxy"
	NetworkProvider    = "network-provider"
	NodeRole           = "node-role"
	SystemRBAC         = "system-rbac"
	WorkerConfig       = "worker-config"
)

// Causes outside atoll, which explain the problems of several parts.
const (
	Clock = "clock"
	Disk  = "disk"
)

// Vital lists the parts without which a daemon does not work. Whether its Node is Ready is the API's to say.
// An older version judges a newer one's trial by these names.
func Vital() []string {
	return []string{
		"startup", "join", "controller-record", "node-identity", "worker-profile", "api-connection", "image-store",
		Etcd, Kine, APIServer, ControllerManager, Scheduler, Containerd, Kubelet, NodeServices,
	}
}

// Optional lists what --disable-components takes. Naming a part that
// atoll does not run is no error: it is off, as asked.
func Optional() []string {
	return []string{
		Applier, Autopilot, ControlAPI, CoreDNS, CSRApprover, EndpointReconciler, Helm, Konnectivity,
		ControllerManager, KubeProxy, Scheduler, MetricsServer, NetworkProvider, NodeRole, SystemRBAC,
		"update-prober", "windows-node", WorkerConfig,
	}
}

// Disabled is a list of parts that are switched off.
type Disabled []string

// Has reports whether name is switched off.
func (d Disabled) Has(name string) bool { return slices.Contains(d, name) }

// Validate checks the names.
func (d Disabled) Validate() error {
	for _, name := range d {
		if !slices.Contains(Optional(), name) {
			return fmt.Errorf("there is no component %q; choose from %s", name, strings.Join(Optional(), ", "))
		}
	}
	return nil
}

// LogLevels maps components to their verbosity.
type LogLevels map[string]string

var (
	// From level 1 on, the Kubernetes programs log all their flags, and with them any secret that a user put there.
	defaultLevels = LogLevels{Containerd: "info", Etcd: "info", Konnectivity: "0", APIServer: "0", ControllerManager: "0", Scheduler: "0", Kubelet: "0"}
	namedLevels   = map[string][]string{
		Containerd: {"trace", "debug", "info", "warn", "error", "fatal", "panic"},
		Etcd:       {"debug", "info", "warn", "error", "panic", "fatal"},
	}
)

// For returns the level of one component.
func (l LogLevels) For(name string) string {
	if level, ok := l[name]; ok {
		return level
	}
	return defaultLevels[name]
}

// Validate checks the names and levels.
func (l LogLevels) Validate() error {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		if defaultLevels[name] == "" {
			return fmt.Errorf("there is no component %q; choose from %s", name, strings.Join(slices.Sorted(maps.Keys(defaultLevels)), ", "))
		}
		if names := namedLevels[name]; names != nil {
			if !slices.Contains(names, l[name]) {
				return fmt.Errorf("%s has no level %q; choose from %s", name, l[name], strings.Join(names, ", "))
			}
		} else if _, err := strconv.ParseUint(l[name], 10, 8); err != nil {
			return fmt.Errorf("the level of %s is a number such as 2, not %q", name, l[name])
		}
	}
	return nil
}
