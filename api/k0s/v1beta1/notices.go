package v1beta1

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// condition is a message that applies to a setting when something holds.
type condition struct {
	holds   bool
	at      path
	message string
}

// noteIneffective names the settings that are accepted but do nothing. The
// values that k0s prints by default are not the user's choice, and pass quietly.
func (c *checker) noteIneffective() {
	for _, conditions := range [][]condition{
		c.spec.ineffectiveControlPlane(),
		c.spec.Network.ineffective(),
		c.spec.Network.ControlPlaneLoadBalancing.ineffective(),
		c.spec.Network.ineffectiveKubeRouter(),
		c.spec.Network.KubeProxy.ineffective(),
	} {
		for _, condition := range conditions {
			if condition.holds {
				c.notice(condition.at, "has no effect: %s", condition.message)
			}
		}
	}
}

// changed reports whether a value is given and is not the usual one.
func changed[T comparable](value, usual T) bool {
	var unset T
	return value != unset && value != usual
}

func (s *ClusterSpec) ineffectiveControlPlane() []condition {
	storage, users, usualUsers := s.Storage, s.InstallConfig.Users, Default().Spec.InstallConfig.Users
	external := storage.Type == StorageEtcd && storage.Etcd.ExternalCluster != nil
	volumes := s.Extensions.Storage
	return []condition{
		{storage.Type == StorageKine && storage.Etcd.configured(), "spec.storage.etcd", "the storage type is kine"},
		{storage.Type == StorageEtcd && storage.Kine.configured(), "spec.storage.kine", "the storage type is etcd"},
		{external && storage.Etcd.memberConfigured(), "spec.storage.etcd", "with externalCluster, its other settings are not used"},
		{!storage.managesEtcd() && users.Etcd != usualUsers.Etcd, "spec.installConfig.users.etcdUser", "etcd does not run here"},
		{storage.Type == StorageEtcd && users.Kine != usualUsers.Kine, "spec.installConfig.users.kineUser", "the storage type is etcd"},
		{changed(users.Konnectivity, "konnectivity-server"), "spec.installConfig.users.konnectivityUser", "the tunnel server is not a process of its own"},
		{changed(s.Konnectivity.AdminPort, 8133), "spec.konnectivity.adminPort", "the built-in tunnel server has no admin port"},
		{s.Telemetry.Enabled, "spec.telemetry.enabled", "atoll sends no telemetry"},
		{volumes.CreateDefaultStorageClass && volumes.Type != OpenEBSLocalStorage, "spec.extensions.storage.create_default_storage_class", "no storage extension is selected"},
	}
}

func (n Network) ineffective() []condition {
	dual, balancing := n.DualStack, n.ControlPlaneLoadBalancing
	return []condition{
		{n.Provider != ProviderCalico && n.Calico.configured(), "spec.network.calico", "the provider is not calico"},
		{!dual.Enabled && dual != DualStack{}, "spec.network.dualStack", "it is not enabled"},
		{!balancing.Enabled && balancing.Keepalived.configured(), keepalivedPath, "controlPlaneLoadBalancing is not enabled"},
		{n.NodeLocalLoadBalancing.Type == BalancerTraefik, nodeLocalPath.Key("type"), "the balancer is built in, and only apiServerBindPort is used"},
	}
}

func (b ControlPlaneLoadBalancing) ineffective() []condition {
	if !b.Enabled {
		return nil
	}
	const answersItself, noKeepalived = "the controller that holds a virtual IP answers there itself", "no keepalived runs"
	k := b.Keepalived
	conditions := []condition{
		{len(k.VRRPInstances) == 0, keepalivedPath.Key("vrrpInstances"), "it is empty, so no controller holds a virtual IP"},
		{len(k.VirtualServers) > 0, keepalivedPath.Key("virtualServers"), answersItself + "; the addresses only go into its certificate"},
		{changed(k.UserSpaceProxyBindPort, defaultUserSpaceProxyPort), keepalivedPath.Key("userSpaceProxyBindPort"), answersItself},
		{k.ConfigTemplateVRRP != "", keepalivedPath.Key("configTemplateVRRP"), noKeepalived},
		{k.ConfigTemplateVS != "", keepalivedPath.Key("configTemplateVS"), noKeepalived},
	}
	for i, instance := range k.VRRPInstances {
		conditions = append(conditions, condition{changed(instance.AddressLabel, 10000), keepalivedPath.Key("vrrpInstances").Index(i).Key("addressLabel"), "a virtual IPv6 address is never the source of the host's own connections"})
	}
	return conditions
}

func (c Calico) configured() bool {
	return changed(c.Mode, "vxlan") || changed(c.Overlay, "Always") ||
		changed(c.VXLANPort, 4789) || changed(c.VXLANVNI, 4096) || changed(c.MTU, 1450) ||
		c.WireGuard || c.IPAutodetectionMethod != "" || c.IPv6AutodetectionMethod != "" ||
		len(c.EnvVars) > 0 || len(c.Patches) > 0 ||
		changed(strings.Replace(c.FlexVolumeDriverPath, "/kubernetes/", "/k0s/", 1), "/usr/libexec/k0s/kubelet-plugins/volume/exec/nodeagent~uds")
}

func (k Keepalived) configured() bool {
	return len(k.VRRPInstances) > 0 || len(k.VirtualServers) > 0 || k.DisableLoadBalancer ||
		changed(k.UserSpaceProxyBindPort, defaultUserSpaceProxyPort) || k.ConfigTemplateVRRP != "" || k.ConfigTemplateVS != ""
}

func (n Network) ineffectiveKubeRouter() []condition {
	const at path = "spec.network.kuberouter"
	const builtIn = "the pod network is built in, and no kube-router runs"
	router := n.KubeRouter
	hairpinChanged := router.EffectiveHairpin() != HairpinEnabled
	tuned := !router.AutoMTU || router.MTU != 0 || hairpinChanged || router.PeerRouterIPs != "" || router.PeerRouterASNs != ""
	return []condition{
		{n.Provider == ProviderCustom && tuned, at, "the provider is custom"},
		{router.HairpinMode && hairpinChanged, at.Key("hairpinMode"), "hairpin takes precedence"},
		{router.IPMasq, at.Key("ipMasq"), "the built-in pod network always masquerades traffic that leaves the cluster"},
		{changed(router.MetricsPort, 8080), at.Key("metricsPort"), builtIn},
		{len(router.ExtraArgs) > 0, at.Key("extraArgs"), builtIn},
		{len(router.RawArgs) > 0, at.Key("rawArgs"), builtIn},
		{len(router.Patches) > 0, at.Key("patches"), builtIn},
	}
}

func (p KubeProxy) ineffective() []condition {
	const at path = "spec.network.kubeProxy"
	patches := condition{len(p.Patches) > 0, at.Key("patches"), "kube-proxy runs on the host, not as a DaemonSet"}
	iptables, nftables, ipvs := p.IPTables != KubeProxyIPTables{}, p.NFTables != KubeProxyNFTables{}, p.IPVS.configured()
	if p.Disabled {
		usual := Default().Spec.Network.KubeProxy
		tuned := iptables || nftables || ipvs || changed(p.Mode, ProxyIPTables) || len(p.NodePortAddresses) > 0 || !p.empty() ||
			changed(p.MetricsBindAddress, usual.MetricsBindAddress) || changed(p.HealthzBindAddress, usual.HealthzBindAddress)
		return []condition{patches, {tuned, at, "kube-proxy is disabled, so its other settings are not used"}}
	}
	mode := cmp.Or(p.Mode, ProxyNFTables)
	if mode == ProxyIPVS {
		// IPVS mode takes its masquerade settings from the iptables section.
		iptables = p.IPTables != KubeProxyIPTables{MasqueradeBit: p.IPTables.MasqueradeBit, MasqueradeAll: p.IPTables.MasqueradeAll}
	}
	otherMode := "the mode is " + string(mode) + `; set "mode" to use this section`
	const fromConfig = "kube-proxy takes only its logging flags beside its settings; use the fields of kubeProxy"
	return []condition{
		patches,
		{slices.ContainsFunc(slices.Collect(maps.Keys(p.ExtraArgs)), overriddenProxyFlag), at.Key("extraArgs"), fromConfig},
		{slices.ContainsFunc(p.RawArgs, func(arg string) bool { return strings.HasPrefix(arg, "--") && overriddenProxyFlag(arg[2:]) }), at.Key("rawArgs"), fromConfig},
		{iptables && mode != ProxyIPTables, at.Key("iptables"), otherMode},
		{nftables && mode != ProxyNFTables, at.Key("nftables"), otherMode},
		{ipvs && mode != ProxyIPVS, at.Key("ipvs"), otherMode},
	}
}

// overriddenProxyFlag reports whether kube-proxy discards a flag once it reads a configuration file.
func overriddenProxyFlag(flag string) bool {
	name, _, _ := strings.Cut(flag, "=")
	return !slices.Contains([]string{"v", "vmodule", "hostname-override", "config"}, name) && !strings.HasPrefix(name, "log")
}

func (i KubeProxyIPVS) configured() bool {
	anyDuration := cmp.Or(i.SyncPeriod, i.MinSyncPeriod, i.TCPTimeout, i.TCPFinTimeout, i.UDPTimeout)
	return i.Scheduler != "" || len(i.ExcludeCIDRs) > 0 || i.StrictARP || anyDuration.Duration != 0
}
