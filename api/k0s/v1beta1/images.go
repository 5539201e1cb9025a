package v1beta1

import (
	"strings"

	"github.com/distribution/reference"
)

// PullPolicy says when an image is pulled.
type PullPolicy string

// The pull policies.
const (
	PullIfNotPresent PullPolicy = "IfNotPresent"
	PullAlways       PullPolicy = "Always"
	PullNever        PullPolicy = "Never"
)

// SplitRepository parts Images.Repository into the registry's host and the path below it, which may be empty.
func SplitRepository(repository string) (host, prefix string, ok bool) {
	host, prefix, _ = strings.Cut(strings.TrimSuffix(repository, "/"), "/")
	// A first element that is no host would be taken for a path on Docker Hub.
	name, err := reference.ParseNormalizedNamed(strings.TrimSuffix(repository, "/") + "/library/image")
	return host, prefix, err == nil && reference.Domain(name) == host
}

// Images says where images come from.
type Images struct {
	// DefaultPullPolicy is for the containers of the config's charts that state none.
	DefaultPullPolicy PullPolicy `json:"default_pull_policy,omitempty"`
	// Repository is asked for every image, in place of the image's registry, before that registry is.
	Repository string `json:"repository,omitempty"`
	// Konnectivity has no effect: system components run from the executable.
	Konnectivity Image `json:"konnectivity,omitzero"`
	// PushGateway has no effect: atoll has no metrics scraper.
	PushGateway Image `json:"pushgateway,omitzero"`
	// MetricsServer has no effect: system components run from the executable.
	MetricsServer Image `json:"metricsserver,omitzero"`
	// KubeProxy has no effect: system components run from the executable.
	KubeProxy Image `json:"kubeproxy,omitzero"`
	// CoreDNS has no effect: system components run from the executable.
	CoreDNS Image `json:"coredns,omitzero"`
	// Pause has no effect: system components run from the executable.
	Pause Image `json:"pause,omitzero"`
	// Calico has no effect: Calico is not built in.
	Calico CalicoImages `json:"calico,omitzero"`
	// KubeRouter has no effect: system components run from the executable.
	KubeRouter KubeRouterImages `json:"kuberouter,omitzero"`
	// Windows has no effect: Windows hosts are not supported.
	Windows WindowsImages `json:"windows,omitzero"`
}

// Image is a container image.
type Image struct {
	// Image is the image's name, without a tag.
	Image string `json:"image,omitempty"`
	// Version is a tag with an optional "@sha256:..." digest.
	Version string `json:"version,omitempty"`
}

// CalicoImages are the images of Calico.
type CalicoImages struct {
	CNI             Image               `json:"cni,omitzero"`
	Node            Image               `json:"node,omitzero"`
	KubeControllers Image               `json:"kubecontrollers,omitzero"`
	Windows         CalicoWindowsImages `json:"windows,omitzero"`
}

// CalicoWindowsImages are the images of Calico on Windows hosts.
type CalicoWindowsImages struct {
	CNI  Image `json:"cni,omitzero"`
	Node Image `json:"node,omitzero"`
}

// KubeRouterImages are the images of kube-router.
type KubeRouterImages struct {
	CNI          Image `json:"cni,omitzero"`
	CNIInstaller Image `json:"cniInstaller,omitzero"`
}

// WindowsImages are the system images of Windows hosts.
type WindowsImages struct {
	Pause     Image `json:"pause,omitzero"`
	KubeProxy Image `json:"kubeproxy,omitzero"`
}
