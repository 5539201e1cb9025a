package v1beta1

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

const dualRanges = "dualStack: {enabled: true, IPv6podCIDR: 'fd00::/108', IPv6serviceCIDR: 'fd01::/108'}"

func TestThePrimaryFamilyComesFirst(t *testing.T) {
	const ipv4First, ipv6First = "[10.244.0.0/16 fd00::/108] 10.96.0.1 10.96.0.10", "[fd00::/108 10.244.0.0/16] fd01::1 fd01::a"
	for spec, want := range map[string]string{
		"network: {" + dualRanges + "}":                                              ipv4First,
		"api: {externalAddress: k8s.test}, network: {" + dualRanges + "}":            ipv4First,
		"network: {primaryAddressFamily: IPv6, " + dualRanges + "}":                  ipv6First,
		"api: {address: '2001:db8::1'}, network: {" + dualRanges + "}":               ipv6First,
		"api: {externalAddress: '[2001:db8::1]:443'}, network: {" + dualRanges + "}": ipv6First,
		"network: {podCIDR: 'fd00::/108', serviceCIDR: 'fd01::/108'}":                "[fd00::/108] fd01::1 fd01::a",
	} {
		config, findings, err := Parse("k0s.yaml", []byte("spec: {"+spec+"}"), IPv6SingleStack)
		if err != nil || len(findings) > 0 {
			t.Fatalf("%s: %v, %v", spec, findings, err)
		}
		n := config.Spec.Network
		wantEqual(t, spec, fmt.Sprint(n.PodPrefixes(), n.APIServiceIP(), n.DNSServiceIP()), want)
		// The object of a dynamic config may leave all of it out.
		if next, _, err := config.Spec.WithDynamic([]byte("{}")); err != nil || next.Network.DualShape() != n.DualShape() {
			t.Errorf("%s under an empty object: %v, %v", spec, next.Network.DualShape(), err)
		}
	}
}

func TestFamiliesMustAgree(t *testing.T) {
	for spec, want := range map[string]string{
		"api: {address: '2001:db8::1'}": "api.address: is IPv6, but pods reach the API over IPv4",
		"api: {address: 192.0.2.1}, network: {primaryAddressFamily: IPv6, " + dualRanges + "}":                         "api.address: is IPv4",
		"network: {kuberouter: {mtu: 1200}, " + dualRanges + "}":                                                       "too small for IPv6",
		"controllerManager: {extraArgs: {node-cidr-mask-size: '25'}}, network: {" + dualRanges + "}":                   "names no family",
		vrrp("authPass: a, virtualIPs: ['2001:db8::9/64'], advertIntervalSeconds: 41"):                                 "too long for IPv6",
		vrrp("authPass: a, virtualIPs: ['2001:db8::9/64'], unicastSourceIP: '2001:db8::1', unicastPeers: [192.0.2.2]"): "unicastPeers[0]: is IPv4",
	} {
		if _, _, err := Parse("k0s.yaml", []byte("spec: {"+spec+"}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

func TestDualStackCannotBeSwitchedOnLater(t *testing.T) {
	_, _, err := Default().Spec.WithDynamic([]byte(`{"network": {"dualStack": {"enabled": true, "IPv6podCIDR": "fd00::/108", "IPv6serviceCIDR": "fd01::/108"}}}`))
	if err == nil || !strings.Contains(err.Error(), "dualStack: cannot change in a cluster that exists; set it back to off") {
		t.Errorf("got %v", err)
	}
}

func TestEachNodeGetsAShareThatTheControllerManagerCanCut(t *testing.T) {
	for pods, want := range map[string]int{"10.244.0.0/16": 24, "fd00::/108": 117, "fd00::/96": 112, "fd00::/64": 80, "fd00::/56": 64, "fd00::/48": 64, "fd00::/40": 56} {
		wantEqual(t, pods, Default().Spec.NodeMaskSize(netip.MustParsePrefix(pods)), want)
	}
}

func TestParseNodeIP(t *testing.T) {
	for text, want := range map[string]bool{
		"192.0.2.1": true, "2001:db8::1": true, "192.0.2.1,2001:db8::1": true, "2001:db8::1, 192.0.2.1": true,
		"": false, "0.0.0.0": false, "::1": false, "fe80::1": false, "::ffff:192.0.2.1": false, "192.0.2.1,": false, "192.0.2.1,192.0.2.2": false,
	} {
		_, _, ok := ParseNodeIP(text)
		wantEqual(t, text, ok, want)
	}
}
