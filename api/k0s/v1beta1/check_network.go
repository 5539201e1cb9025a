package v1beta1

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func (c *checker) checkNetwork() {
	network := &c.spec.Network
	if network.Provider == ProviderCalico {
		c.invalid("spec.network.provider", `Calico is not built in; use "kuberouter", or use "custom" and install Calico's chart through spec.extensions.helm`)
	} else {
		oneOf(c, "spec.network.provider", network.Provider, ProviderKubeRouter, ProviderCustom)
	}
	if len(validation.IsDNS1123Subdomain(strings.ToLower(network.ClusterDomain))) > 0 {
		c.invalid("spec.network.clusterDomain", "%s is not a DNS domain; write one such as cluster.local, without a final dot", quote(network.ClusterDomain))
	}
	if network.Provider == ProviderKubeRouter {
		c.checkKubeRouter()
	}
	emptyOrOneOf(c, "spec.network.calico.mode", network.Calico.Mode, "vxlan", "bird", "ipip")
	emptyOrOneOf(c, "spec.network.calico.overlay", network.Calico.Overlay, "Always", "CrossSubnet", "Never")
	c.checkPatches("spec.network.coreDNS.patches", network.CoreDNS.Patches)
}

func (c *checker) checkKubeRouter() {
	const at path = "spec.network.kuberouter"
	router := &c.spec.Network.KubeRouter
	const noBGP = `BGP peering is not built in; add static routes to the pod range on your router, or use "provider: custom" and the chart of a plugin that speaks BGP in spec.extensions.helm`
	if router.PeerRouterIPs != "" {
		c.invalid(at.Key("peerRouterIPs"), noBGP)
	}
	if router.PeerRouterASNs != "" {
		c.invalid(at.Key("peerRouterASNs"), noBGP)
	}
	emptyOrOneOf(c, at.Key("hairpin"), router.Hairpin, HairpinEnabled, HairpinAllowed, HairpinDisabled)

	switch {
	case router.MTU == 0 && !router.AutoMTU:
		c.notice(at.Key("autoMTU"), "has no effect without mtu: the MTU is derived from the host")
	case router.MTU != 0 && router.AutoMTU && c.node.Has(at.Key("autoMTU")):
		c.notice(at.Key("mtu"), `has no effect beside "autoMTU: true"; remove that to use it`)
		router.MTU = 0
	case router.MTU != 0:
		c.between(at.Key("mtu"), router.MTU, 576, 65535)
	}
	router.AutoMTU = router.MTU == 0
}

func (c *checker) checkKubeProxy() {
	const at path = "spec.network.kubeProxy"
	proxy := c.spec.Network.KubeProxy
	if proxy.Mode == "userspace" {
		c.invalid(at.Key("mode"), `Kubernetes removed the userspace mode; use "nftables" or "iptables"`)
	} else {
		emptyOrOneOf(c, at.Key("mode"), proxy.Mode, ProxyNFTables, ProxyIPTables, ProxyIPVS)
	}
	c.checkBindAddress(at.Key("metricsBindAddress"), proxy.MetricsBindAddress)
	c.checkBindAddress(at.Key("healthzBindAddress"), proxy.HealthzBindAddress)
	for i, addresses := range proxy.NodePortAddresses {
		if !isCIDR(addresses) && !slices.Contains([]string{"primary", "localhost", "all"}, addresses) {
			c.invalid(at.Key("nodePortAddresses").Index(i), "%s is not a range; write one such as 192.0.2.0/24, or primary, localhost or all", quote(addresses))
		}
	}
	c.checkProxyTuning(at.Key("iptables"), proxy.IPTables.MasqueradeBit, proxy.IPTables.SyncPeriod, proxy.IPTables.MinSyncPeriod)
	c.checkProxyTuning(at.Key("nftables"), proxy.NFTables.MasqueradeBit, proxy.NFTables.SyncPeriod, proxy.NFTables.MinSyncPeriod)
	c.checkIPVS(at.Key("ipvs"), proxy.IPVS)
	c.checkArgs(at, proxy.Args)
}

func (c *checker) checkBindAddress(at path, address string) {
	if host, port := splitHostPort(address, maxPort); address != "" && (!isIP(host) || port == 0) {
		c.invalid(at, "%s is not an address to listen on; write an IP address and a port, such as 127.0.0.1:10249", quote(address))
	}
}

func (c *checker) checkIPVS(at path, ipvs KubeProxyIPVS) {
	c.checkProxyTuning(at, nil, ipvs.SyncPeriod, ipvs.MinSyncPeriod)
	c.notNegative(at.Key("tcpTimeout"), ipvs.TCPTimeout)
	c.notNegative(at.Key("tcpFinTimeout"), ipvs.TCPFinTimeout)
	c.notNegative(at.Key("udpTimeout"), ipvs.UDPTimeout)
	for i, cidr := range ipvs.ExcludeCIDRs {
		if !isCIDR(cidr) {
			c.invalid(at.Key("excludeCIDRs").Index(i), "%s is not a range; write one such as 192.0.2.0/24", quote(cidr))
		}
	}
}

func (c *checker) checkProxyTuning(at path, masqueradeBit *int32, sync, minSync metav1.Duration) {
	if masqueradeBit != nil {
		c.between(at.Key("masqueradeBit"), int(*masqueradeBit), 0, 31)
	}
	c.notNegative(at.Key("syncPeriod"), sync)
	c.notNegative(at.Key("minSyncPeriod"), minSync)
	const upstreamSyncPeriod = 30 * time.Second
	if sync.Duration <= 0 {
		sync.Duration = upstreamSyncPeriod
	}
	if minSync.Duration > sync.Duration {
		c.invalid(at.Key("minSyncPeriod"), "is longer than syncPeriod (%s); shorten it, or lengthen syncPeriod", sync.Duration)
	}
}

func (c *checker) notNegative(at path, d metav1.Duration) {
	if d.Duration < 0 {
		c.invalid(at, "is negative; write a duration such as 30s, or remove the key")
	}
}

func isCIDR(text string) bool {
	_, err := netip.ParsePrefix(text)
	return err == nil
}
