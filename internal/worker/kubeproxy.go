package worker

import (
	"cmp"
	"fmt"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	componentconfig "k8s.io/component-base/config/v1alpha1"
	proxyv1alpha1 "k8s.io/kube-proxy/config/v1alpha1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/profile"
)

// proxyMode is nftables, unless the config says otherwise or the kernel is too old for kube-proxy's rules.
func proxyMode(configured v1beta1.ProxyMode, kernelAtLeast func(major, minor int) bool) v1beta1.ProxyMode {
	if configured == "" && !kernelAtLeast(5, 13) {
		return v1beta1.ProxyIPTables
	}
	return cmp.Or(configured, v1beta1.ProxyNFTables)
}

func (w *Worker) kubeProxyConfig(s profile.Settings) (*proxyv1alpha1.KubeProxyConfiguration, error) {
	p, mode := s.KubeProxy, proxyMode(s.KubeProxy.Mode, preflight.KernelAtLeast)
	if err := w.checkProxyTools(mode, s.SecondPodCIDR.IsValid() || s.PodCIDR.Addr().Is6()); err != nil {
		return nil, err
	}
	config := &proxyv1alpha1.KubeProxyConfiguration{
		TypeMeta:         metav1.TypeMeta{APIVersion: proxyv1alpha1.SchemeGroupVersion.String(), Kind: "KubeProxyConfiguration"},
		FeatureGates:     s.KubeProxyGates,
		ClientConnection: componentconfig.ClientConnectionConfiguration{Kubeconfig: w.Paths.KubeletKubeconfig()},
		HostnameOverride: w.Identity.Name,
		ClusterCIDR:      cmdline.List(s.PodCIDRs()),
		Mode:             proxyv1alpha1.ProxyMode(mode),

		HealthzBindAddress: p.HealthzBindAddress, MetricsBindAddress: p.MetricsBindAddress, NodePortAddresses: p.NodePortAddresses,

		IPTables: proxyv1alpha1.KubeProxyIPTablesConfiguration{
			MasqueradeBit: p.IPTables.MasqueradeBit, MasqueradeAll: p.IPTables.MasqueradeAll, LocalhostNodePorts: p.IPTables.LocalhostNodePorts,
			SyncPeriod: p.IPTables.SyncPeriod, MinSyncPeriod: p.IPTables.MinSyncPeriod,
		},
		NFTables: proxyv1alpha1.KubeProxyNFTablesConfiguration{
			MasqueradeBit: p.NFTables.MasqueradeBit, MasqueradeAll: p.NFTables.MasqueradeAll,
			SyncPeriod: p.NFTables.SyncPeriod, MinSyncPeriod: p.NFTables.MinSyncPeriod,
		},
		IPVS: proxyv1alpha1.KubeProxyIPVSConfiguration{
			Scheduler: p.IPVS.Scheduler, ExcludeCIDRs: p.IPVS.ExcludeCIDRs, StrictARP: p.IPVS.StrictARP,
			SyncPeriod: p.IPVS.SyncPeriod, MinSyncPeriod: p.IPVS.MinSyncPeriod,
			TCPTimeout: p.IPVS.TCPTimeout, TCPFinTimeout: p.IPVS.TCPFinTimeout, UDPTimeout: p.IPVS.UDPTimeout,
		},
	}
	// The nftables mode would answer on the node's address alone; with k0s, every address answers.
	if len(config.NodePortAddresses) == 0 && mode == v1beta1.ProxyNFTables {
		for _, services := range s.ServiceCIDRs() {
			config.NodePortAddresses = append(config.NodePortAddresses, netip.PrefixFrom(services.Addr(), 0).Masked().String())
		}
	}
	// Inside a container the table's size is the machine's, and kube-proxy would exit on failing to set it.
	if !preflight.CanSizeConntrack() {
		config.Conntrack.MaxPerCore = new(int32)
	}
	return config, nil
}

func (w *Worker) checkProxyTools(mode v1beta1.ProxyMode, ipv6 bool) error {
	tools := map[v1beta1.ProxyMode][]string{
		v1beta1.ProxyIPTables: {"iptables", "iptables-save", "iptables-restore"},
		v1beta1.ProxyIPVS:     {"iptables", "iptables-save", "iptables-restore", "ipset"},
	}
	if ipv6 && mode != v1beta1.ProxyNFTables {
		tools[mode] = append(tools[mode], "ip6tables", "ip6tables-save", "ip6tables-restore")
	}
	for _, tool := range tools[mode] {
		if lookPath(w.searchPath, tool) == "" {
			return fmt.Errorf("kube-proxy's %s mode needs the host's %s; install it, or use the nftables mode on Linux 5.13 or later", mode, tool)
		}
	}
	return nil
}
