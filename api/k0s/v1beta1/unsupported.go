package v1beta1

// unsupported lists the valid settings that this version cannot run. Building
// one of them ends with deleting its row.
func (s *ClusterSpec) unsupported() []condition {
	network := s.Network
	rows := []condition{
		{network.DualStack.Enabled, "spec.network.dualStack.enabled", "dual stack is not supported in this version; turn it off"},
		{network.PodPrefix().Addr().Is6(), "spec.network.podCIDR", noIPv6},
		{network.ServicePrefix().Addr().Is6(), "spec.network.serviceCIDR", noIPv6},
	}
	for _, host := range s.hostAddresses() {
		rows = append(rows, condition{host.addr.Is6(), host.at, noIPv6})
	}
	return rows
}

const (
	noIPv6 = "IPv6 is not supported in this version; use IPv4"
)

func (c *checker) noteUnsupported() {
	for _, row := range c.spec.unsupported() {
		if row.holds {
			c.node.Report(Unsupported, row.at, "%s", row.message)
		}
	}
}
