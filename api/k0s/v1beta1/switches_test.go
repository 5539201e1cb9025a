package v1beta1

import (
	"fmt"
	"net/netip"
	"testing"
)

var pool = within("network: {loadBalancer: {enabled: true, addresses: [_]}}")

func TestRefusedSwitches(t *testing.T) {
	for _, r := range []rule{
		{"localStorage: {enabled: true, path: volumes}", "path", "not an absolute path"},
		{"localStorage: {enabled: true, path: //}", "path", "root directory"},
		{"localStorage: {enabled: true, path: /srv/../etc}", "path", "plain path"},
		{`localStorage: {enabled: true, path: "/srv/a\nb"}`, "path", "plain path"},
		{"localStorage: {enabled: true, path: //run/volumes}", "path", "reboot"},

		{pool(""), "addresses", "is required"},
		{pool("lb.example.com"), "addresses[0]", "not an address"},
		{pool("''"), "addresses[0]", "not an address"},
		{pool("192.0.2.20-29"), "addresses[0]", "192.0.2.20-192.0.2.29"},
		{pool("'2001:db8::1%eth0'"), "addresses[0]", "not an address"},
		{pool("192.0.2.29-192.0.2.20"), "addresses[0]", "write 192.0.2.20-192.0.2.29"},
		{pool("'192.0.2.1-2001:db8::1'"), "addresses[0]", "mixes"},
		{pool("192.0.2.20/24"), "addresses[0]", "write 192.0.2.20 for the one, or 192.0.2.0/24"},
		{pool("192.0.2.16/28, 192.0.2.31-192.0.2.40"), "addresses[1]", "overlaps spec.network.loadBalancer.addresses[0]"},
		{pool("10.243.255.255-10.244.0.0"), "addresses[0]", "pod range"},
		{pool("10.111.255.255"), "addresses[0]", "service range"},
		{pool("0.0.0.0/0"), "addresses[0]", "reserved range"},
		{pool("'::ffff:192.0.2.20'"), "addresses[0]", "reserved range"},
		{"network: {kubeProxy: {mode: ipvs}, loadBalancer: {enabled: true, addresses: [192.0.2.20]}}", "mode", "strictARP"},
	} {
		r.check(t, problemsOf("spec: {"+r.spec+"}"))
	}
}

func TestNoticesOfSwitches(t *testing.T) {
	wantFindings(t, false, []rule{
		{"localStorage: {path: /srv/volumes}", "path", "not enabled"},
		{"network: {loadBalancer: {addresses: [192.0.2.20]}}", "addresses", "not enabled"},
		{pool("'2001:db8::/120'"), "addresses[0]", "this IP family"},
		{pool("192.0.2.0/28") + ", api: {address: 192.0.2.10}", "addresses[0]", "holds 192.0.2.10"},
	})
}

func TestPoolTakesEveryForm(t *testing.T) {
	config, findings := mustParse(t, "spec: {"+pool("192.0.2.9, 192.0.2.20 - 192.0.2.29, 198.51.100.64/27, 203.0.113.7/32")+"}")
	wantEqual(t, "the findings", len(findings), 0)
	got := config.Spec.Network.LoadBalancer.Pool()
	wantEqual(t, "the pool", fmt.Sprint(got), "[{192.0.2.9 192.0.2.9} {192.0.2.20 192.0.2.29} {198.51.100.64 198.51.100.95} {203.0.113.7 203.0.113.7}]")
	for addr, want := range map[string]bool{"192.0.2.19": false, "192.0.2.20": true, "192.0.2.29": true, "192.0.2.30": false, "2001:db8::1": false} {
		wantEqual(t, addr+" is in it", got.Contains(netip.MustParseAddr(addr)), want)
	}
	wantEqual(t, "no address is in it", got.Contains(netip.Addr{}), false)
}

func TestTheStorageExtensionSwitchesVolumesOn(t *testing.T) {
	for spec, want := range map[string]LocalStorage{
		"":                              {},
		"localStorage: {path: /srv/a}":  {},
		"localStorage: {enabled: true}": {Enabled: true},
		"extensions: {storage: {type: external_storage}}":                                    {},
		"extensions: {storage: {type: openebs_local_storage}}, localStorage: {path: /srv/a}": {Enabled: true, Path: "/srv/a"},
	} {
		config, _ := mustParse(t, "spec: {"+spec+"}")
		wantEqual(t, spec, config.Spec.LocalVolumes(), want)
	}
}
