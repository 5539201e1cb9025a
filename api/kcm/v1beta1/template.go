package v1beta1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/api/kinds"
)

// The annotations of a template's Chart.yaml.
const (
	ProvidersAnnotation  = "cluster.x-k8s.io/provider"
	K8sVersionAnnotation = "k0rdent.mirantis.com/k8s-version"
	ConstraintAnnotation = "k0rdent.mirantis.com/k8s-version-constraint"
)

// OwnRepository is the HelmRepository that stands for the built-in templates, and for those in the manager's kits.
const OwnRepository = "kcm-templates"

// HelmSource has one of its fields.
type HelmSource struct {
	ChartSpec *ChartSpec `json:"chartSpec,omitempty"`
	ChartRef  *Reference `json:"chartRef,omitempty" doc:"A ConfigMap or Secret whose only key holds the chart's archive."`
}

// ChartSpec is a chart in a repository.
type ChartSpec struct {
	Chart             string    `json:"chart" required:"true"`
	Version           string    `json:"version,omitempty"`
	SourceRef         Reference `json:"sourceRef" required:"true" doc:"A HelmRepository. kcm-templates stands for the manager's kits."`
	Interval          string    `json:"interval,omitempty" doc:"Has no effect: a template keeps the chart that it first got."`
	ReconcileStrategy string    `json:"reconcileStrategy,omitempty" doc:"Has no effect."`
}

// Reference names an object in the template's namespace.
type Reference struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind" required:"true"`
	Name       string `json:"name" required:"true"`
	Namespace  string `json:"namespace,omitempty"`
}

// Validity is the verdict on a template or a chain.
type Validity struct {
	Valid           bool   `json:"valid"`
	ValidationError string `json:"validationError,omitempty"`
}

// TemplateStatus describes a template's chart.
type TemplateStatus struct {
	Validity            `json:",inline"`
	Description         string          `json:"description,omitempty"`
	Config              json.RawMessage `json:"config,omitempty" doc:"The default values."`
	ChartVersion        string          `json:"chartVersion,omitempty"`
	ChartDigest         string          `json:"chartDigest,omitempty" doc:"That of the chart which the template first got. No other is taken."`
	SchemaConfigMapName string          `json:"schemaConfigMapName,omitempty"`
	Providers           []string        `json:"providers,omitempty"`
	K8sVersion          string          `json:"k8sVersion,omitempty"`
	K8sConstraint       string          `json:"k8sConstraint,omitempty"`
	Notices             []string        `json:"notices,omitempty" doc:"Settings that take no effect."`
	ObservedGeneration  int64           `json:"observedGeneration,omitempty"`
}

// ClusterTemplate is a chart that renders a cluster and its machines.
type ClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   ClusterTemplateSpec `json:"spec" required:"true" immutable:"true"`
	Status TemplateStatus      `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (t *ClusterTemplate) DeepCopyObject() runtime.Object { return kinds.Copy(t) }

// ClusterTemplateSpec wins over the chart's annotations.
type ClusterTemplateSpec struct {
	Helm              HelmSource        `json:"helm" required:"true"`
	Providers         []string          `json:"providers,omitempty" doc:"Those that it needs, such as infrastructure-proxmox."`
	ProviderContracts map[string]string `json:"providerContracts,omitempty" doc:"Has no effect: there is one contract."`
	K8sVersion        string            `json:"k8sVersion,omitempty"`
}

// ProviderTemplate is a chart that is installed on the manager, and makes machines.
type ProviderTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   ProviderTemplateSpec `json:"spec" required:"true" immutable:"true"`
	Status TemplateStatus       `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (t *ProviderTemplate) DeepCopyObject() runtime.Object { return kinds.Copy(t) }

// ProviderTemplateSpec wins over the chart's annotations.
type ProviderTemplateSpec struct {
	Helm          HelmSource        `json:"helm" required:"true"`
	Providers     []string          `json:"providers,omitempty" doc:"Those that it offers, such as infrastructure-libvirt."`
	CAPIContracts map[string]string `json:"capiContracts,omitempty" doc:"Has no effect: there is one contract."`
	Config        json.RawMessage   `json:"config,omitempty" doc:"The chart's values."`
}

// ClusterTemplateChain says which templates may follow which.
type ClusterTemplateChain struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   ChainSpec `json:"spec" required:"true" immutable:"true"`
	Status Validity  `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (c *ClusterTemplateChain) DeepCopyObject() runtime.Object { return kinds.Copy(c) }

// ChainSpec lists the templates.
type ChainSpec struct {
	SupportedTemplates []SupportedTemplate `json:"supportedTemplates,omitempty"`
}

// SupportedTemplate is one link of a chain.
type SupportedTemplate struct {
	Name              string    `json:"name" required:"true"`
	AvailableUpgrades []Upgrade `json:"availableUpgrades,omitempty"`
}

// Upgrade is a template that a deployment may change to.
type Upgrade struct {
	Name    string `json:"name" required:"true"`
	Version string `json:"version,omitempty"`
}
