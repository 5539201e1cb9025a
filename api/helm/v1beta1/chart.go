// Package v1beta1 holds Chart, by which a cluster is asked to keep a Helm release.
package v1beta1

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is that of the Chart objects.
var Resource = schema.GroupVersionResource{Group: "helm.k0sproject.io", Version: "v1beta1", Resource: "charts"}

const (
	// Kind is their kind.
	Kind = "Chart"
	// Namespace is the only one whose Charts count, as a Chart is installed with an administrator's rights.
	Namespace = metav1.NamespaceSystem
	// Finalizer holds a Chart until its release is uninstalled.
	Finalizer = "helm.k0sproject.io/uninstall-helm-release"
	// ConfigPrefix begins the name of a Chart that stands for a chart in the config.
	ConfigPrefix = "k0s-addon-chart-"

	// ConfigAnnotation marks such a Chart, and holds a digest of what the config said.
	ConfigAnnotation = "atoll.dev/config"
	// PullPolicyAnnotation is given to the containers that state no imagePullPolicy.
	PullPolicyAnnotation = "atoll.dev/image-pull-policy"
	// RetryAnnotation has a failed chart tried again whenever its value changes.
	RetryAnnotation = "atoll.dev/retry"
	// StatementAnnotation is on a controller's record, and says which charts its config has.
	StatementAnnotation = "atoll.dev/charts"
)

// Chart is one release.
type Chart struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status"`
}

// Spec is what the user asks for.
type Spec struct {
	ChartName   string `json:"chartName,omitempty"`
	ReleaseName string `json:"releaseName,omitempty"`
	Version     string `json:"version,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	// Values is YAML text.
	Values       string      `json:"values,omitempty"`
	Timeout      string      `json:"timeout,omitempty"`
	ForceUpgrade *bool       `json:"forceUpgrade,omitempty"`
	Order        int         `json:"order,omitempty"`
	Repository   *Repository `json:"repository,omitempty"`
}

// Repository is where the chart comes from.
type Repository struct {
	URL        string      `json:"url,omitempty"`
	Username   string      `json:"username,omitempty"`
	Password   string      `json:"password,omitempty"`
	CAFile     string      `json:"caFile,omitempty"`
	CertFile   string      `json:"certFile,omitempty"`
	KeyFile    string      `json:"keyFile,omitempty"`
	Insecure   bool        `json:"insecure,omitempty"`
	ConfigFrom *ConfigFrom `json:"configFrom,omitempty"`
}

// ConfigFrom names a Secret whose keys win over the repository's fields.
type ConfigFrom struct {
	SecretRef *SecretRef `json:"secretRef,omitempty"`
}

// SecretRef names a Secret, by default in the Chart's namespace.
type SecretRef struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
}

// Status describes the release.
type Status struct {
	// ReleaseName and Namespace are set before anything is installed, and say what to uninstall.
	ReleaseName string `json:"releaseName,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	// Status is Helm's word for the newest revision.
	Status     string `json:"status,omitempty"`
	AppVersion string `json:"appVersion,omitempty"`
	Version    string `json:"version,omitempty"`
	Revision   int    `json:"revision,omitempty"`
	Updated    string `json:"updated,omitempty"`
	Error      string `json:"error,omitempty"`
	ValuesHash string `json:"valuesHash,omitempty"`

	// DeployedGeneration is the last generation of the spec that the release was seen to match.
	DeployedGeneration int64 `json:"deployedGeneration,omitempty"`
	// WaitsFor names a Chart that comes first.
	WaitsFor      string         `json:"waitsFor,omitempty"`
	FailedUpgrade *FailedUpgrade `json:"failedUpgrade,omitempty"`
}

// FailedUpgrade counts the tries of one upgrade, across restarts and leaders.
type FailedUpgrade struct {
	// Attempt is a digest of what was tried.
	Attempt string      `json:"attempt"`
	Count   int         `json:"count"`
	At      metav1.Time `json:"at"`
	Cause   string      `json:"cause"`
}

// ReleaseName is the spec's, or else the object's.
func (c Chart) ReleaseName() string { return cmp.Or(c.Spec.ReleaseName, c.Name) }

// ReleaseNamespace is the spec's, or else default.
func (c Chart) ReleaseNamespace() string { return cmp.Or(c.Spec.Namespace, metav1.NamespaceDefault) }

// ValuesHash is k0s's digest of the values.
func (c Chart) ValuesHash() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(c.ReleaseName()+c.Spec.Values)))
}

// SecretRef returns nil if the repository has none.
func (s Spec) SecretRef() *SecretRef {
	if s.Repository == nil || s.Repository.ConfigFrom == nil {
		return nil
	}
	return s.Repository.ConfigFrom.SecretRef
}

// DefaultTimeout also stands for the timeout of zero that k0s writes.
const DefaultTimeout = 10 * time.Minute

// ParseTimeout returns how long each wait of an install, upgrade or uninstall may take.
func (s Spec) ParseTimeout() (time.Duration, error) {
	timeout, err := time.ParseDuration(cmp.Or(s.Timeout, "0"))
	if err != nil || timeout < 0 {
		return DefaultTimeout, fmt.Errorf("spec.timeout: %q is not a duration; write one such as 10m", s.Timeout)
	}
	return cmp.Or(timeout, DefaultTimeout), nil
}
