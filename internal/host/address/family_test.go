package address

import (
	"errors"
	"net/netip"
	"testing"
)

func TestTheChoiceKeepsToOneFamily(t *testing.T) {
	ipv4, ipv6 := netip.MustParseAddr("192.0.2.4"), netip.MustParseAddr("2001:db8::4")
	locals := []Local{
		{Prefix: netip.PrefixFrom(ipv4, 24), Interface: "eth0", Index: 2, Up: true},
		{Prefix: netip.PrefixFrom(ipv6, 64), Interface: "eth0", Index: 2, Up: true},
	}
	host := func(locals []Local) Network {
		return Network{Addresses: locals, Interfaces: []string{"eth0"}, Source: func(netip.Addr) (netip.Addr, bool) { return netip.Addr{}, false }}
	}
	for name, tt := range map[string]struct {
		has   []Local
		hints Hints
		want  netip.Addr
	}{
		"no hint":                      {locals, Hints{}, ipv4},
		"no hint and no IPv4":          {locals[1:], Hints{}, ipv6},
		"the controller's family":      {locals, Hints{Peer: ipv6.Next()}, ipv6},
		"the cluster's over the last":  {locals, Hints{Like: ipv6.Next(), Remembered: ipv4, Interface: "eth0"}, ipv6},
		"a successor of the same kind": {locals, Hints{Remembered: ipv6.Next(), Interface: "eth0"}, ipv6},
	} {
		if got, err := host(tt.has).Choose(tt.hints); err != nil || got.Addr != tt.want {
			t.Errorf("%s: got %v, %v; want %s", name, got, err, tt.want)
		}
	}
	// A router's advertisement often comes before the DHCP lease.
	late := Hints{Remembered: ipv4, Interface: "eth0"}
	if got, err := host(locals[1:]).Choose(late); !errors.Is(err, ErrNotYet) || !host(locals[1:]).awaits(late) {
		t.Errorf("before the lease: got %v, %v", got, err)
	}
	if sibling, ok := host(locals).Sibling(ipv4); !ok || sibling.Prefix.Addr() != ipv6 {
		t.Errorf("the sibling is %v", sibling)
	}
}
