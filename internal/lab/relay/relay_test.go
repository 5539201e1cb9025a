package relay

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestOnlyRoutableAddressesAreReachable(t *testing.T) {
	for addr, want := range map[string]bool{
		"198.18.0.1": true, "10.1.2.3": true,
		"127.0.0.1": false, "127.9.9.9": false, "0.0.0.0": false, "0.1.2.3": false,
		"169.254.7.7": false, "224.0.0.1": false, "255.255.255.255": false, "::ffff:127.0.0.1": false,
	} {
		if got := reachable(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s is reachable: %t", addr, got)
		}
	}
}

func TestParseNameservers(t *testing.T) {
	got := parseNameservers("# nameserver 192.0.2.9\nsearch example\nnameserver\t192.0.2.1 # main\r\nnameserver what\nnameserver 2001:db8::1")
	if fmt.Sprint(got) != "[192.0.2.1:53 [2001:db8::1]:53]" {
		t.Errorf("got %v", got)
	}
}
