// Package settings holds what the flags tell a daemon. It stands alone, so that the flags can be checked on any system.
package settings

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/layout"
)

// DefaultMetricsAddress is closed to other hosts.
const DefaultMetricsAddress = "127.0.0.1:10270"

// Worker holds a node's own settings. The rest comes from its profile.
type Worker struct {
	Paths       layout.Paths
	Profile     string
	Labels      map[string]string
	Taints      []corev1.Taint
	KubeletArgs []string
	// CRISocket is the path of a runtime that atoll does not manage, if there is one.
	CRISocket     string
	CloudProvider bool
	// IPTablesMode is nft, legacy, or empty for the host's default.
	IPTablesMode string
	LogLevels    component.LogLevels
}

// Controller holds what only a controller takes.
type Controller struct {
	Config *v1beta1.ClusterConfig
	// ConfigPath is where Config was looked for.
	ConfigPath string

	EnableWorker, NoTaints, Single bool
	// DynamicConfig takes the cluster-wide settings from the ClusterConfig object, which Config only seeds.
	DynamicConfig bool
	// InitOnly stops once the keys and certificates are there.
	InitOnly bool

	EnableFleet bool
	FleetPeriod time.Duration

	Disabled              component.Disabled
	ExcludeFromPlans      []string
	ControllerManagerArgs []string
	APIServerStopTimeout  time.Duration
}

// RunsPods reports whether it is a node too.
func (c Controller) RunsPods() bool { return c.EnableWorker || c.Single }
