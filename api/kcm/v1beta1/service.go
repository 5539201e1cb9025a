package v1beta1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/api/kinds"
)

// ServiceTemplate is something to install on clusters.
type ServiceTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   ServiceTemplateSpec `json:"spec" required:"true" immutable:"true"`
	Status TemplateStatus      `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (t *ServiceTemplate) DeepCopyObject() runtime.Object { return kinds.Copy(t) }

// ServiceTemplateSpec has either Helm or Resources.
type ServiceTemplateSpec struct {
	Helm          *HelmSource     `json:"helm,omitempty"`
	Resources     *Resources      `json:"resources,omitempty"`
	Kustomize     json.RawMessage `json:"kustomize,omitempty" doc:"Refused."`
	Version       string          `json:"version,omitempty"`
	K8sConstraint string          `json:"k8sConstraint,omitempty"`
	HelmOptions   json.RawMessage `json:"helmOptions,omitempty" doc:"Only timeout takes effect."`
}

// Resources are plain manifests.
type Resources struct {
	LocalSourceRef   *Reference      `json:"localSourceRef,omitempty" doc:"A ConfigMap or Secret, with manifests under each key."`
	Path             string          `json:"path,omitempty"`
	DeploymentType   string          `json:"deploymentType,omitempty" pattern:"^(Remote)?$"`
	RemoteSourceSpec json.RawMessage `json:"remoteSourceSpec,omitempty" doc:"Refused."`
}

// ServiceSpec lists what to install on a cluster.
type ServiceSpec struct {
	Services []Service `json:"services,omitempty"`
	Priority int       `json:"priority,omitempty" doc:"Of two that name one release, the higher wins; 100 by default."`
	SyncMode string    `json:"syncMode,omitempty" pattern:"^(Continuous|OneTime|ContinuousWithDriftDetection|DryRun)?$"`

	Provider        json.RawMessage `json:"provider,omitempty" doc:"Has no effect."`
	StopOnConflict  bool            `json:"stopOnConflict,omitempty" doc:"Has no effect."`
	ContinueOnError bool            `json:"continueOnError,omitempty" doc:"Has no effect: one that fails holds back only those that depend on it."`
	Reload          bool            `json:"reload,omitempty" doc:"Has no effect."`
}

// The values of SyncMode that differ from the default.
const (
	OneTime        = "OneTime"
	DryRun         = "DryRun"
	DriftDetection = "ContinuousWithDriftDetection"
)

// Service is one release.
type Service struct {
	ServiceName   `json:",inline"`
	Template      string          `json:"template" required:"true"`
	Values        string          `json:"values,omitempty" doc:"YAML. It wins over valuesFrom."`
	ValuesFrom    []Reference     `json:"valuesFrom,omitempty"`
	DependsOn     []ServiceName   `json:"dependsOn,omitempty"`
	Disable       bool            `json:"disable,omitempty"`
	HelmOptions   json.RawMessage `json:"helmOptions,omitempty" doc:"Only timeout takes effect."`
	Version       string          `json:"version,omitempty" doc:"Has no effect: the template has the version."`
	TemplateChain string          `json:"templateChain,omitempty" doc:"Has no effect."`
}

// ServiceName tells the releases of one cluster apart.
type ServiceName struct {
	Name      string `json:"name" required:"true"`
	Namespace string `json:"namespace,omitempty" doc:"default by default."`
}

// ServiceState is how a release stands.
type ServiceState string

// The states.
const (
	ServicePending      ServiceState = "Pending"
	ServiceProvisioning ServiceState = "Provisioning"
	ServiceDeployed     ServiceState = "Deployed"
	ServiceFailed       ServiceState = "Failed"
	ServiceDeleting     ServiceState = "Deleting"
)

// ServiceStatus is one release on one cluster.
type ServiceStatus struct {
	ServiceName    `json:",inline"`
	Template       string       `json:"template,omitempty"`
	Version        string       `json:"version,omitempty"`
	State          ServiceState `json:"state"`
	FailureMessage string       `json:"failureMessage,omitempty"`
	Source         string       `json:"source,omitempty" doc:"The MultiClusterService that asks for it, if one does."`
	Attempt        string       `json:"attempt,omitempty" doc:"Stands for the chart and the values that were last tried."`
	Failures       int          `json:"failures,omitempty"`
	LastTransition metav1.Time  `json:"lastStateTransitionTime,omitzero"`
}

// MultiClusterService installs services on the clusters that it selects.
type MultiClusterService struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   MultiClusterSpec   `json:"spec" required:"true"`
	Status MultiClusterStatus `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (s *MultiClusterService) DeepCopyObject() runtime.Object { return kinds.Copy(s) }

// MultiClusterSpec takes its templates and values from SystemNamespace.
type MultiClusterSpec struct {
	ClusterSelector metav1.LabelSelector `json:"clusterSelector,omitzero" doc:"An empty one selects none."`
	ServiceSpec     ServiceSpec          `json:"serviceSpec,omitzero"`
	DependsOn       []string             `json:"dependsOn,omitempty" doc:"Other MultiClusterServices, whose services come first."`

	KeepServicesOnSelectorMismatch bool `json:"keepServicesOnSelectorMismatch,omitempty"`
}

// MultiClusterStatus sums its clusters up.
type MultiClusterStatus struct {
	MatchingClusters   []MatchingCluster  `json:"matchingClusters,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	Notices            []string           `json:"notices,omitempty" doc:"Settings that take no effect."`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
}

// MatchingCluster is one that a MultiClusterService selects.
type MatchingCluster struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Deployed  bool   `json:"deployed"`
}
