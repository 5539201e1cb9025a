package address

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"atoll.dev/atoll/internal/host/hosttest"
)

var addr = netip.MustParseAddr

func up(index int, name, prefix string) Local {
	return Local{Index: index, Interface: name, Prefix: netip.MustParsePrefix(prefix), Up: true}
}

func TestChoose(t *testing.T) {
	lo, docker := up(1, "lo", "127.0.0.1/8"), up(2, "docker0", "172.17.0.1/16")
	eth0, eth1 := up(3, "eth0", "192.0.2.4/24"), up(4, "eth1", "198.51.100.4/24")
	lone, secondary, down := up(3, "eth0", "203.0.113.9/32"), up(3, "eth0", "192.0.2.100/24"), eth1
	secondary.Secondary, down.Up = true, false
	both := []Local{lo, docker, eth0, eth1}
	routes := map[netip.Addr]netip.Addr{addr("198.51.100.1"): addr("198.51.100.4"), addr("127.0.0.1"): addr("127.0.0.1")}
	for _, tt := range []struct {
		name         string
		addresses    []Local
		defaultRoute int
		hints        Hints
		want, reason string
	}{
		{"configured", both, 3, Hints{Configured: addr("198.51.100.4"), Setting: "--node-ip", Remembered: addr("192.0.2.4")}, "198.51.100.4", "set by --node-ip"},
		{"remembered", both, 4, Hints{Remembered: addr("192.0.2.4"), Peer: addr("198.51.100.1")}, "192.0.2.4", "earlier start"},
		{"remembered but gone", both, 4, Hints{Remembered: addr("192.0.2.5")}, "198.51.100.4", "eth1 has the default route"},
		{"towards the controller", both, 3, Hints{Peer: addr("198.51.100.1")}, "198.51.100.4", "route to the controller"},
		{"controller out of reach", both, 3, Hints{Peer: addr("203.0.113.1")}, "192.0.2.4", "default route"},
		{"controller behind a local forward", both, 3, Hints{Peer: addr("127.0.0.1")}, "192.0.2.4", "default route"},
		{"no default route", []Local{lo, docker, down, lone, eth0}, 0, Hints{}, "192.0.2.4", "first interface"},
		{"virtual IPs listed first", []Local{lone, secondary, eth0}, 3, Hints{}, "192.0.2.4", "default route"},
		{"a /32 with the default route", []Local{eth1, lone}, 3, Hints{}, "203.0.113.9", "default route"},
		{"nothing usable", []Local{lo, docker, down, secondary, up(5, "eth2", "169.254.1.1/16")}, 0, Hints{}, "", "no IPv4 address"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			network := Network{Addresses: tt.addresses, DefaultInterface: tt.defaultRoute, Source: func(to netip.Addr) (netip.Addr, bool) {
				return routes[to], routes[to].IsValid()
			}}
			choice, err := network.Choose(tt.hints)
			if tt.want == "" {
				hosttest.WantError(t, err, tt.reason)
			} else if hosttest.WantText(t, choice.Reason, tt.reason); choice.Addr != addr(tt.want) {
				t.Errorf("got %s, %v; want %s", choice.Addr, err, tt.want)
			}
		})
	}
}

func TestDumpRepeatsAnInterruptedListingButNotForEver(t *testing.T) {
	for interruptions, wantErr := range map[int]bool{2: false, 1000: true} {
		calls := 0
		_, err := Dump(func() ([]int, error) {
			if calls++; calls <= interruptions {
				return nil, netlink.ErrDumpInterrupted
			}
			return nil, nil
		})
		if (err != nil) != wantErr {
			t.Errorf("%d interruptions: %v", interruptions, err)
		}
	}
}

func TestHostWhoseUplinkIsABridge(t *testing.T) {
	for _, name := range []string{"br-lan", "br-ex"} {
		if _, err := (Network{Addresses: []Local{up(2, name, "192.0.2.4/24")}, DefaultInterface: 2}).Choose(Hints{}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRouteThroughAContainerBridgeChoosesNoSharedAddress(t *testing.T) {
	network := Network{
		Addresses: []Local{up(2, "eth0", "192.0.2.4/24"), up(3, "docker0", "172.17.0.1/16")}, DefaultInterface: 2,
		Source: func(netip.Addr) (netip.Addr, bool) { return addr("172.17.0.1"), true },
	}
	if choice, _ := network.Choose(Hints{Peer: addr("172.17.5.5")}); choice.Addr == addr("172.17.0.1") {
		t.Errorf("chose %+v, and will remember it", choice)
	}
}
