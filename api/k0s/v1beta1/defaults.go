package v1beta1

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	year = 365 * 24 * time.Hour

	defaultBalancerPort       = 7443
	defaultUserSpaceProxyPort = 6444
	defaultProxyMetricsPort   = 10249
	defaultProxyHealthPort    = 10256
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

// fillItemDefaults completes what an overlay on Default cannot reach: the
// items of lists, and sections that count only when enabled.
func (s *ClusterSpec) fillItemDefaults() {
	for i := range s.Extensions.Helm.Charts {
		chart := &s.Extensions.Helm.Charts[i]
		chart.Timeout.Duration = cmp.Or(chart.Timeout.Duration, 10*time.Minute)
		chart.ForceUpgrade = cmp.Or(chart.ForceUpgrade, new(true))
	}
	balancing := &s.Network.ControlPlaneLoadBalancing
	if !balancing.Enabled {
		return
	}
	balancing.Type = cmp.Or(balancing.Type, BalancerKeepalived)
	keepalived := &balancing.Keepalived
	keepalived.UserSpaceProxyBindPort = cmp.Or(keepalived.UserSpaceProxyBindPort, defaultUserSpaceProxyPort)
	for i := range keepalived.VRRPInstances {
		instance := &keepalived.VRRPInstances[i]
		instance.VirtualRouterID = cmp.Or(instance.VirtualRouterID, 51+i)
		instance.AdvertIntervalSeconds = cmp.Or(instance.AdvertIntervalSeconds, 1)
		instance.AddressLabel = cmp.Or(instance.AddressLabel, 10000)
	}
	for i := range keepalived.VirtualServers {
		server := &keepalived.VirtualServers[i]
		server.DelayLoop.Duration = cmp.Or(server.DelayLoop.Duration, time.Minute)
		server.LBAlgo = cmp.Or(server.LBAlgo, "rr")
		server.LBKind = cmp.Or(server.LBKind, "DR")
		server.PersistenceTimeoutSeconds = cmp.Or(server.PersistenceTimeoutSeconds, 360)
	}
}
