package v1beta1

// unsupported lists the valid settings that this version cannot run. Building
// one of them ends with deleting its row.
func (s *ClusterSpec) unsupported() []condition {
	network, helm := s.Network, s.Extensions.Helm
	rows := []condition{
		{network.DualStack.Enabled, "spec.network.dualStack.enabled", "dual stack is not supported in this version; turn it off"},
		{network.PodPrefix().Addr().Is6(), "spec.network.podCIDR", noIPv6},
		{network.ServicePrefix().Addr().Is6(), "spec.network.serviceCIDR", noIPv6},
		{len(helm.Repositories) > 0, "spec.extensions.helm.repositories", noHelm},
		{len(helm.Charts) > 0, "spec.extensions.helm.charts", noHelm},
		{s.Extensions.Storage.Type == OpenEBSLocalStorage, "spec.extensions.storage.type", "the storage extension is not supported in this version; remove it, and install a provisioner yourself"},
		{len(network.CoreDNS.Patches) > 0, "spec.network.coreDNS.patches", noPatches},
		{len(s.MetricsServer.Patches) > 0, "spec.metricsServer.patches", noPatches},
	}
	for _, host := range s.hostAddresses() {
		rows = append(rows, condition{host.addr.Is6(), host.at, noIPv6})
	}
	return rows
}

const (
	noIPv6    = "IPv6 is not supported in this version; use IPv4"
	noHelm    = "Helm extensions are not supported in this version; remove them, and install the charts with helm"
	noPatches = "patches are not supported in this version; remove them"
)

func (c *checker) noteUnsupported() {
	for _, row := range c.spec.unsupported() {
		if row.holds {
			c.node.Report(Unsupported, row.at, "%s", row.message)
		}
	}
}
