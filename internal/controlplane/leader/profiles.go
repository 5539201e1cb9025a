package leader

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/profile"
)

func (l Leader) profileNames() []string { return profile.Names(l.Spec.WorkerProfiles) }

func (l Leader) publishProfiles(ctx context.Context, records identity.Records, dns clusterdns.Files) error {
	if len(records.Controllers) == 0 {
		return health.ErrStarting
	}
	var problems []error
	for _, name := range l.profileNames() {
		p := l.profile(name, records.Controllers)
		p.DNSFiles = dns
		cm, err := p.ConfigMap(name)
		if err == nil {
			_, err = l.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, cm, applyOptions)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func (l Leader) profile(name string, controllers []identity.Controller) profile.Profile {
	network := l.Spec.Network
	pods, services := network.PodPrefixes(), network.ServicePrefixes()
	p := profile.Profile{ClusterID: l.ClusterID, Names: l.profileNames(), Settings: profile.Settings{
		PodCIDR: pods[0], ServiceCIDR: services[0], Domain: network.ClusterDomain,
		DNSServiceIP: network.DNSServiceIP(), ServeDNS: !l.Disabled.Has(component.CoreDNS),
		BalancerPort: network.NodeLocalLoadBalancing.APIServerBindPort(),
		KubeProxy:    network.KubeProxy,
		LoadBalancer: network.LoadBalancer, LocalStorage: l.Spec.LocalVolumes(), ImageRepository: l.Spec.Images.Repository,
		KubeProxyGates: l.Spec.FeatureGates.For(v1beta1.ComponentKubeProxy),
		KubeletGates:   l.Spec.FeatureGates.For(v1beta1.ComponentKubelet),
	}}
	if network.DualStack.Enabled {
		p.Settings.SecondPodCIDR, p.Settings.SecondServiceCIDR = pods[1], services[1]
	}
	p.Settings.KubeProxy.Disabled = network.KubeProxy.Disabled || l.Disabled.Has(component.KubeProxy)
	if network.Provider == v1beta1.ProviderKubeRouter && !l.Disabled.Has(component.NetworkProvider) {
		p.Settings.PodNetwork = &profile.PodNetwork{
			MTU: network.KubeRouter.MTU, Hairpin: network.KubeRouter.EffectiveHairpin() != v1beta1.HairpinDisabled,
		}
	}
	for _, declared := range l.Spec.WorkerProfiles {
		if declared.Name == name {
			p.Settings.Kubelet = declared.Values
		}
	}
	for _, c := range controllers {
		p.BackupKeepers = append(p.BackupKeepers, c.BackupKeepers...)
		p.APIServers = append(p.APIServers, c.API)
		if c.Tunnel != "" {
			p.Tunnels = append(p.Tunnels, c.Tunnel)
		}
	}
	slices.Sort(p.APIServers)
	slices.Sort(p.Tunnels)
	slices.Sort(p.BackupKeepers)
	p.BackupKeepers = slices.Compact(p.BackupKeepers)
	p.APIServers = slices.Compact(p.APIServers)
	return p
}
