package v1beta1

import "testing"

func TestVirtualIPsCountOnceAndOnlyWhenEnabled(t *testing.T) {
	config, _ := mustParse(t, "spec: {"+keepalived(
		"virtualServers: [{ipAddress: 192.0.2.9}], vrrpInstances: [{authPass: a, virtualIPs: [192.0.2.8/24, 192.0.2.9/24]}]")+"}")
	balancing := config.Spec.Network.ControlPlaneLoadBalancing
	wantEqual(t, "addresses", balancing.Addresses(), []string{"192.0.2.9", "192.0.2.8"})
	wantEqual(t, "instances", len(balancing.Instances()), 1)

	balancing.Enabled = false
	wantEqual(t, "addresses when off", balancing.Addresses(), nil)
	wantEqual(t, "instances when off", balancing.Instances(), nil)
}
