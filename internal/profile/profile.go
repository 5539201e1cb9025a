// Package profile is what controllers tell nodes: one ConfigMap for each worker profile.
package profile

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/version"
)

const (
	// Default is the profile that always exists.
	Default = "default"
	// Label holds the profile's name on its ConfigMap.
	Label   = "k0s.k0sproject.io/worker-profile"
	dataKey = "atoll.yaml"
	// DNSPort is where each node's DNS server listens. Port 53 is often taken on a host.
	DNSPort = 10053

	// TunnelsHeader lists the controllers that a dialling agent has a tunnel to already.
	TunnelsHeader = "atoll-tunnels"

	// RoleLabel is where a node declares its role.
	RoleLabel = "node.k0sproject.io/role"
	// ControllerRole is the role of a node on a controller.
	ControllerRole = "control-plane"
)

// Profile is all that a node needs to know of the cluster.
type Profile struct {
	// ClusterID is the UID of the namespace kube-system.
	ClusterID string `json:"clusterID"`
	// Names lists all profiles, so that a node can tell a misspelt one from one not yet published.
	Names []string `json:"profiles"`
	// APIServers and Tunnels are host:port pairs. They follow the controllers, and no restart comes of that.
	// Tunnels has one entry for each controller, so a balancer's address may repeat.
	APIServers []string `json:"apiServers"`
	Tunnels    []string `json:"tunnels,omitempty"`
	// BackupKeepers names the nodes that keep encrypted copies of the controllers' backups.
	BackupKeepers []string `json:"backupKeepers,omitempty"`
	// DNSFiles is the coredns ConfigMap as last accepted, or nil for the default. No restart comes of a change.
	DNSFiles clusterdns.Files `json:"dnsFiles,omitempty"`
	Settings Settings         `json:"settings"`
}

// Settings configure a node's programs, which restart when they change.
type Settings struct {
	PodCIDR     netip.Prefix `json:"podCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	// SecondPodCIDR and SecondServiceCIDR are those of the other family, with dual stack.
	SecondPodCIDR     netip.Prefix `json:"secondPodCIDR,omitzero"`
	SecondServiceCIDR netip.Prefix `json:"secondServiceCIDR,omitzero"`
	Domain            string       `json:"clusterDomain"`
	DNSServiceIP      netip.Addr   `json:"dnsServiceIP"`
	// ServeDNS is false when the user brings a DNS server.
	ServeDNS     bool `json:"serveDNS"`
	BalancerPort int  `json:"balancerPort"`
	// PodNetwork is nil when the user brings a network plugin.
	PodNetwork *PodNetwork `json:"podNetwork,omitempty"`

	LoadBalancer v1beta1.LoadBalancer `json:"loadBalancer,omitzero"`
	LocalStorage v1beta1.LocalStorage `json:"localStorage,omitzero"`
	// ImageRepository is asked for every image before the image's own registry.
	ImageRepository string `json:"imageRepository,omitempty"`

	KubeProxy      v1beta1.KubeProxy `json:"kubeProxy"`
	KubeProxyGates map[string]bool   `json:"kubeProxyFeatureGates,omitempty"`

	// Kubelet is a partial KubeletConfiguration.
	Kubelet      json.RawMessage `json:"kubelet,omitempty"`
	KubeletGates map[string]bool `json:"kubeletFeatureGates,omitempty"`
}

// PodCIDRs returns the pod range of each family, the primary one first.
func (s Settings) PodCIDRs() []netip.Prefix { return valid(s.PodCIDR, s.SecondPodCIDR) }

// ServiceCIDRs returns the service range of each family, the primary one first.
func (s Settings) ServiceCIDRs() []netip.Prefix { return valid(s.ServiceCIDR, s.SecondServiceCIDR) }

func valid(prefixes ...netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(prefixes, func(p netip.Prefix) bool { return !p.IsValid() })
}

// PodNetwork configures the built-in network.
type PodNetwork struct {
	// MTU is 0 to derive it from each node's interface.
	MTU     int  `json:"mtu,omitempty"`
	Hairpin bool `json:"hairpin"`
}

// ConfigMapPrefix starts the name of every published profile.
const ConfigMapPrefix = "worker-config-"

// ConfigMapName carries the Kubernetes release, so that nodes of two releases can run side by side.
func ConfigMapName(profile string) string {
	return ConfigMapPrefix + profile + "-" + version.KubernetesMinor()
}

// Encode returns the form that is published and cached.
func (p Profile) Encode() ([]byte, error) { return yaml.Marshal(p) }

// Decode reads what Encode wrote. Fields of later versions are passed over.
func Decode(data []byte) (Profile, error) {
	var p Profile
	if err := yaml.Unmarshal(data, &p); err != nil {
		return p, err
	}
	if s := p.Settings; !s.PodCIDR.IsValid() || !s.ServiceCIDR.IsValid() || s.Domain == "" || s.BalancerPort == 0 || len(p.APIServers) == 0 {
		return p, errors.New("it is incomplete")
	}
	return p, nil
}

// ConfigMap returns the object that publishes the profile under name.
func (p Profile) ConfigMap(name string) (*corev1apply.ConfigMapApplyConfiguration, error) {
	data, err := p.Encode()
	return corev1apply.ConfigMap(ConfigMapName(name), metav1.NamespaceSystem).
		WithLabels(map[string]string{Label: name}).
		WithData(map[string]string{dataKey: string(data)}), err
}

// FromConfigMap reads a published profile.
func FromConfigMap(cm *corev1.ConfigMap) (Profile, error) {
	p, err := Decode([]byte(cm.Data[dataKey]))
	if err != nil {
		return p, fmt.Errorf("the ConfigMap %s/%s is no worker profile of atoll's: %w", cm.Namespace, cm.Name, err)
	}
	return p, nil
}

// Names returns the names of all profiles in order, the default one included.
func Names(declared []v1beta1.WorkerProfile) []string {
	names := []string{Default}
	for _, p := range declared {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
