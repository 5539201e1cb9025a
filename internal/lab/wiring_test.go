package lab

import (
	"net/netip"
	"testing"
)

func TestSeveralCards(t *testing.T) {
	l := newLab(t)
	one := addHost(t, l, HostSpec{Name: "one", NAT: true, Further: []Card{{Segment: 1}}})
	two := addHost(t, l, HostSpec{Name: "two", NAT: true, Segment: 1})
	greet(t, one.InNetwork, ":80", "one")
	greet(t, two.InNetwork, ":80", "two")
	wantGreeting(t, one.DialContext, "10.0.2.15:80", "one")
	wantGreeting(t, two.DialContext, "10.0.2.15:80", "two")
	wantGreeting(t, two.DialContext, "198.51.100.10:80", "one")
	wantGreeting(t, one.DialContext, "198.51.100.11:80", "two")

	_, err := l.AddHost(t.Context(), HostSpec{Name: "three", Further: []Card{{Segment: 1, Address: one.Addresses()[1]}}})
	wantError(t, err, "another host has the address")
	_, err = l.AddHost(t.Context(), HostSpec{Name: "three", Further: []Card{{Segment: 0}}})
	wantError(t, err, "only one card")
	_, err = l.AddHost(t.Context(), HostSpec{Name: "three", NAT: true, DefaultRoute: true})
	wantError(t, err, "leads nowhere")
}

func TestRemovedHostCanBeReplaced(t *testing.T) {
	l := newLab(t)
	spec := HostSpec{Name: "one", Address: netip.MustParseAddr("192.0.2.3")}
	old, neighbour := addHost(t, l, spec), addHost(t, l, HostSpec{Name: "neighbour"})
	must(t, old.WriteFile("/data", []byte("old"), 0o600))
	greet(t, old.InNetwork, ":80", "old")
	wantGreeting(t, neighbour.DialContext, "192.0.2.3:80", "old")
	hardware, processes := cat(t, old, "/sys/class/net/eth0/address"), pidsOf(t, old, "one")

	must(t, old.Remove())
	awaitEnd(t, processes...)
	wantError(t, old.Start(t.Context()), "does not exist")

	blank := addHost(t, l, spec)
	_, err := blank.ReadFile("/data")
	wantError(t, err, "no such file")
	if now := cat(t, blank, "/sys/class/net/eth0/address"); now != hardware {
		t.Errorf("the hardware address went from %s to %s", hardware, now)
	}
	greet(t, blank.InNetwork, ":80", "new")
	wantGreeting(t, neighbour.DialContext, "192.0.2.3:80", "new")
}
