package v1beta1

import (
	"fmt"
	"testing"
)

func TestServiceAddresses(t *testing.T) {
	for cidr, want := range map[string]string{
		"10.96.0.0/12": "10.96.0.1 10.96.0.10",
		"10.0.0.16/28": "10.0.0.17 10.0.0.26",
		"10.0.0.8/29":  "10.0.0.9 10.0.0.10",
		"fd01::/108":   "fd01::1 fd01::a",
	} {
		network := Network{ServiceCIDR: cidr}
		wantEqual(t, cidr, fmt.Sprint(network.APIServiceIP(), network.DNSServiceIP()), want)
	}
}

func TestExternal(t *testing.T) {
	for address, want := range map[string]string{
		"":                  " 7",
		"k8s.example.com":   "k8s.example.com 7",
		"192.0.2.1:443":     "192.0.2.1 443",
		"2001:db8::1":       "2001:db8::1 7",
		"[2001:db8::1]":     "2001:db8::1 7",
		"[2001:db8::1]:443": "2001:db8::1 443",
	} {
		wantEqual(t, "api "+address, fmt.Sprintln(API{ExternalAddress: address, Port: 7}.External()), want+"\n")
		wantEqual(t, "konnectivity "+address, fmt.Sprintln(Konnectivity{ExternalAddress: address, AgentPort: 7}.External()), want+"\n")
	}
}

func TestFeatureGatesFor(t *testing.T) {
	gates := FeatureGates{{Name: "All", Enabled: true}, {Name: "One", Components: []string{ComponentKubelet}}}
	wantEqual(t, "kubelet", gates.For(ComponentKubelet), map[string]bool{"All": true, "One": false})
	wantEqual(t, "scheduler", gates.For(ComponentScheduler), map[string]bool{"All": true})
}

func TestJoinable(t *testing.T) {
	wantEqual(t, "etcd", Storage{Type: StorageEtcd}.Joinable(), true)
	for source, want := range map[string]bool{"": false, "sqlite://file:/a": false, "postgresql://h": true, "mysql://h": true} {
		wantEqual(t, source, Storage{Type: StorageKine, Kine: Kine{DataSource: source}}.Joinable(), want)
	}
}

func TestEffectiveHairpin(t *testing.T) {
	wantEqual(t, "unset", KubeRouter{}.EffectiveHairpin(), HairpinEnabled)
	wantEqual(t, "both", KubeRouter{Hairpin: HairpinDisabled, HairpinMode: true}.EffectiveHairpin(), HairpinDisabled)
}

func TestBalancerPortFollowsTheType(t *testing.T) {
	balancing := NodeLocalLoadBalancing{EnvoyProxy: NodeLocalBalancer{APIServerBindPort: 1}, Traefik: NodeLocalBalancer{APIServerBindPort: 2}}
	wantEqual(t, "default", balancing.APIServerBindPort(), 1)
	balancing.Type = BalancerTraefik
	wantEqual(t, "traefik", balancing.APIServerBindPort(), 2)
}
