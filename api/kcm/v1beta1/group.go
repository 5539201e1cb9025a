// Package v1beta1 holds the resources by which people declare a fleet. They are k0rdent's.
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"atoll.dev/atoll/api/kinds"
)

// GroupVersion is that of all the resources.
var GroupVersion = schema.GroupVersion{Group: "k0rdent.mirantis.com", Version: "v1beta1"}

const (
	// SystemNamespace holds the built-in templates, and what cluster-wide objects refer to.
	SystemNamespace = "kcm-system"
	// ManagedLabel is on the objects that the manager writes.
	ManagedLabel = "k0rdent.mirantis.com/managed"
)

// The types of condition.
const (
	Ready                = "Ready"
	TemplateReady        = "TemplateReady"
	CredentialReady      = "CredentialReady"
	HelmChartReady       = "HelmChartReady"
	HelmReleaseReady     = "HelmReleaseReady"
	CAPIClusterSummary   = "CAPIClusterSummary"
	ServicesInReadyState = "ServicesInReadyState"
	ClusterInReadyState  = "ClusterInReadyState"
	Paused               = "Paused"
	// Deleting is also a reason.
	Deleting = "Deleting"
)

// The reasons of conditions.
const (
	Succeeded   = "Succeeded"
	Failed      = "Failed"
	Progressing = "Progressing"
)

// AddToScheme makes the kinds known.
func AddToScheme(s *runtime.Scheme) {
	kinds.Register[ClusterDeployment](s, GroupVersion)
	kinds.Register[Credential](s, GroupVersion)
	kinds.Register[ClusterTemplate](s, GroupVersion)
	kinds.Register[ClusterTemplateChain](s, GroupVersion)
	kinds.Register[ProviderTemplate](s, GroupVersion)
	kinds.Register[ServiceTemplate](s, GroupVersion)
	kinds.Register[MultiClusterService](s, GroupVersion)
	metav1.AddToGroupVersion(s, GroupVersion)
}
