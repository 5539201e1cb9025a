package v1beta1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	year = 365 * 24 * time.Hour

	defaultBalancerPort     = 7443
	defaultProxyMetricsPort = 10249
	defaultProxyHealthPort  = 10256
)

// Default returns the config of a controller that was given no file. What
// depends on the host or on flags is empty: the API and etcd peer addresses,
// the storage type, kine's data source and kube-proxy's mode.
func Default() *ClusterConfig {
	ca := CA{
		ExpiresAfter:            metav1.Duration{Duration: 10 * year},
		CertificatesExpireAfter: metav1.Duration{Duration: year},
	}
	return &ClusterConfig{
		TypeMeta:   metav1.TypeMeta{APIVersion: APIVersion, Kind: ClusterConfigKind},
		ObjectMeta: metav1.ObjectMeta{Name: "k0s"},
		Spec: ClusterSpec{
			API:     API{Port: 6443, K0sAPIPort: 9443, CA: ca},
			Storage: Storage{Etcd: Etcd{CA: ca}},
			Network: Network{
				Provider:      ProviderKubeRouter,
				PodCIDR:       "10.244.0.0/16",
				ServiceCIDR:   "10.96.0.0/12",
				ClusterDomain: "cluster.local",
				KubeRouter:    KubeRouter{AutoMTU: true, Hairpin: HairpinEnabled},
				KubeProxy: KubeProxy{
					MetricsBindAddress: "0.0.0.0:10249",
					HealthzBindAddress: "0.0.0.0:10256",
				},
				NodeLocalLoadBalancing: NodeLocalLoadBalancing{
					EnvoyProxy: NodeLocalBalancer{APIServerBindPort: defaultBalancerPort},
					Traefik:    NodeLocalBalancer{APIServerBindPort: defaultBalancerPort},
				},
			},
			Konnectivity: Konnectivity{AgentPort: 8132},
			InstallConfig: InstallConfig{Users: Users{
				Etcd:          "etcd",
				Kine:          "kube-apiserver",
				KubeAPIServer: "kube-apiserver",
				KubeScheduler: "kube-scheduler",
			}},
			Extensions: Extensions{Helm: Helm{ConcurrencyLevel: 5}},
		},
	}
}
