package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/network"
)

func TestLoadBalancersWithDualStack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lone, outsider := s.host(t, lab.HostSpec{Name: "lone", Families: network.DualStack}), s.host(t, lab.HostSpec{Name: "outsider", Families: network.DualStack})
	lone.write(t, configFile, `spec: {network: {dualStack: {enabled: true, IPv6podCIDR: 'fd00::/108', IPv6serviceCIDR: 'fd01::/108'},
  loadBalancer: {enabled: true, addresses: [192.0.2.100, '2001:db8::/64']}}}`)
	lone.load(t, "probe.tar")
	p := poolSite{cluster: found(t, lone, withPods("controller", "--single", "--disable-components=metrics-server")...)}
	p.run(t, probePod("one", lone, func(pod *corev1.Pod) { pod.Labels["app"] = "web" }))
	p.balance(t, "web", func(s *corev1.ServiceSpec) {
		s.IPFamilyPolicy, s.LoadBalancerIP = new(corev1.IPFamilyPolicyRequireDualStack), "2001:db8::1:2345"
	})
	p.awaitAddress(t, "web", "192.0.2.100 2001:db8::1:2345")
	for _, addr := range []string{"192.0.2.100", "2001:db8::1:2345"} {
		outsider.awaitPage(t, probeURL(addr, 80, "/hostname"), "one")
	}
	// Without the announcement that it has just heard, the client must ask.
	outsider.inNetwork(t, "", "ip", "neighbour", "flush", "all")
	must(t, outsider.hasPage(probeURL("2001:db8::1:2345", 80, "/hostname"), "one"))
	awaitHealthy(t, lone)
}
