package v1beta1

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/api/kinds"
)

// DeploymentFinalizer keeps a ClusterDeployment until its machines are gone.
const DeploymentFinalizer = "k0rdent.mirantis.com/cluster-deployment"

// ClusterDeployment declares one cluster.
type ClusterDeployment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   DeploymentSpec   `json:"spec" required:"true"`
	Status DeploymentStatus `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (d *ClusterDeployment) DeepCopyObject() runtime.Object { return kinds.Copy(d) }

// DeploymentSpec is a template with its values.
type DeploymentSpec struct {
	Template    string          `json:"template" required:"true" doc:"A ClusterTemplate of this namespace, or a built-in one."`
	Credential  string          `json:"credential,omitempty" doc:"A Credential of this namespace."`
	Config      json.RawMessage `json:"config,omitempty" doc:"The template's values. Without any, its defaults are filled in and dryRun is set."`
	DryRun      bool            `json:"dryRun,omitempty" doc:"Checks all, and changes nothing."`
	ServiceSpec ServiceSpec     `json:"serviceSpec,omitzero"`

	PropagateCredentials *bool `json:"propagateCredentials,omitempty" doc:"Has no effect."`
	CleanupOnDeletion    bool  `json:"cleanupOnDeletion,omitempty" doc:"Has no effect."`

	IPAMClaim   json.RawMessage `json:"ipamClaim,omitempty" doc:"Refused."`
	ClusterAuth string          `json:"clusterAuth,omitempty" doc:"Refused."`
	DataSource  string          `json:"dataSource,omitempty" doc:"Refused."`
	AuditPolicy string          `json:"auditPolicy,omitempty" doc:"Refused."`
}

// DeploymentStatus sums the cluster up.
type DeploymentStatus struct {
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	K8sVersion         string             `json:"k8sVersion,omitempty"`
	AvailableUpgrades  []string           `json:"availableUpgrades,omitempty"`
	Services           []ServiceStatus    `json:"services,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Template           string             `json:"template,omitempty" doc:"The one that was last applied."`
	Makes              []v1alpha1.Make    `json:"makes,omitempty" doc:"The machines that the template renders, also in a dry run."`
	Notices            []string           `json:"notices,omitempty" doc:"Settings that take no effect."`
}

// Credential lets the deployments of its namespace use a Secret.
type Credential struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   CredentialSpec   `json:"spec" required:"true"`
	Status CredentialStatus `json:"status,omitzero"`
}

// DeepCopyObject is part of runtime.Object.
func (c *Credential) DeepCopyObject() runtime.Object { return kinds.Copy(c) }

// CredentialSpec names the Secret.
type CredentialSpec struct {
	IdentityRef corev1.ObjectReference `json:"identityRef" required:"true" doc:"A Secret of this namespace."`
	Description string                 `json:"description,omitempty"`
	Region      string                 `json:"region,omitempty" doc:"Refused."`
}

// CredentialStatus says whether the Secret is there.
type CredentialStatus struct {
	Ready      bool               `json:"ready"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
