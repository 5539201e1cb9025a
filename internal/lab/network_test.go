package lab

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"atoll.dev/atoll/internal/lab/nsthread"
)

func TestHostsReachEachOtherAcrossSegments(t *testing.T) {
	l := newLab(t)
	client := addHost(t, l, HostSpec{Name: "client"})
	near := addHost(t, l, HostSpec{Name: "near"})
	far := addHost(t, l, HostSpec{Name: "far", Segment: 2, Address: netip.MustParseAddr("203.0.113.77")})
	greet(t, near.InNetwork, ":80", "near")
	greet(t, far.InNetwork, ":80", "far")
	wantGreeting(t, client.DialContext, "192.0.2.11:80", "near")
	wantGreeting(t, client.DialContext, "203.0.113.77:80", "far")

	must(t, far.SetAddress(t.Context(), netip.MustParseAddr("203.0.113.78")))
	wantGreeting(t, client.DialContext, far.Address().String()+":80", "far")
	must(t, far.InNetwork(func() error {
		if listener, err := net.Listen("tcp", "203.0.113.77:81"); err == nil {
			return errors.Join(errors.New("the old address is still there"), listener.Close())
		}
		return nil
	}))

	must(t, l.InRouter(func() error {
		port, err := netlink.LinkByName(near.RouterPort())
		if err != nil {
			return err
		}
		return netlink.LinkSetDown(port)
	}))
	if carrier := cat(t, near, "/sys/class/net/eth0/carrier"); carrier != "0" {
		t.Errorf("the carrier of a host that is cut off is %s", carrier)
	}
}

func TestBadHostsAreRefused(t *testing.T) {
	l := newLab(t)
	addHost(t, l, HostSpec{Name: "one"})
	for text, spec := range map[string]HostSpec{
		"cannot name a host": {Name: "../two"},
		"exists already":     {Name: "one"},
		"no segment 3":       {Name: "two", Segment: 3},
		"another host has":   {Name: "two", Address: netip.MustParseAddr("192.0.2.10")},
		"192.0.2.1 is not":   {Name: "two", Address: netip.MustParseAddr("192.0.2.1")},
		"192.0.2.255 is not": {Name: "two", Address: netip.MustParseAddr("192.0.2.255")},
		"of 198.51.100.0/24": {Name: "two", Segment: 1, Address: netip.MustParseAddr("192.0.2.20")},
	} {
		_, err := l.AddHost(t.Context(), spec)
		wantError(t, err, text)
	}
	_, err := l.Host("two")
	wantError(t, err, "which has: one")
}

func TestForwardPicksAHostThatAnswers(t *testing.T) {
	l := newLab(t)
	one, two := addHost(t, l, HostSpec{Name: "one"}), addHost(t, l, HostSpec{Name: "two", Segment: 1})
	forward, err := l.AddForward(t.Context(), Forward{AnyPort: true, Hosts: []string{"one", "two"}, HostPort: 80})
	must(t, err)
	machine, address := new(net.Dialer).DialContext, forward.Address().String()

	greet(t, two.InNetwork, ":80", "two")
	wantGreeting(t, machine, address, "two")
	greet(t, one.InNetwork, ":80", "one")
	wantGreeting(t, machine, address, "one")
	must(t, one.Stop())
	wantGreeting(t, machine, address, "two")

	_, err = l.AddForward(t.Context(), Forward{Port: forward.Port})
	wantError(t, err, address+" is in use")

	killKeeper(t, l)
	must(t, one.Start(t.Context()))
	greet(t, one.InNetwork, ":80", "same port")
	wantGreeting(t, machine, address, "same port")

	killKeeper(t, l)
	greet(t, nsthread.Do, address, "squatter")
	must(t, one.Start(t.Context()))
	greet(t, one.InNetwork, ":80", "new port")
	wantGreeting(t, machine, l.Forwards()[0].Address().String(), "new port")
}

// The world is a network namespace that stands for the machine and all it can reach.
const worldServer = "198.18.0.1"

func newWorld(t *testing.T) (enter func(func() error) error) {
	t.Helper()
	useTempDir(t)
	var world *os.File
	must(t, nsthread.Do(func() (err error) {
		if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
			return err
		}
		if world, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetUp(lo), netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(worldServer))}))
	}))
	t.Cleanup(func() { must(t, world.Close()) })
	return func(fn func() error) error { return nsthread.In(fn, world) }
}

func labInWorld(t *testing.T, inWorld func(func() error) error, spec Spec) (l *Lab) {
	t.Helper()
	must(t, inWorld(func() (err error) {
		l, err = Create(t.Context(), spec)
		return err
	}))
	t.Cleanup(func() { must(t, l.Down()) })
	return l
}

func TestNoRouteOut(t *testing.T) {
	inWorld := newWorld(t)
	greet(t, inWorld, worldServer+":80", "world")
	l := labInWorld(t, inWorld, testSpec())
	for _, spec := range []HostSpec{{Name: "plain"}, {Name: "routed", DefaultRoute: true}} {
		if greeting, err := fetch(addHost(t, l, spec).DialContext, worldServer+":80"); !errors.Is(err, syscall.ENETUNREACH) {
			t.Errorf("%s got %q, %v", spec.Name, greeting, err)
		}
	}
}

func TestEgress(t *testing.T) {
	inWorld := newWorld(t)
	greet(t, inWorld, worldServer+":80", "world")
	greet(t, inWorld, "127.0.0.1:81", "private")
	greet(t, inWorld, "127.0.0.53:53", "resolver")
	echoUDP(t, inWorld, worldServer+":123", "world ")
	echoUDP(t, inWorld, "127.0.0.53:53", "resolver ")
	spec := testSpec()
	spec.Egress = true
	spec.Nameservers = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.54:53"), netip.MustParseAddrPort("127.0.0.53:53")}
	l := labInWorld(t, inWorld, spec)
	h, peer := addHost(t, l, HostSpec{Name: "one", Segment: 1}), addHost(t, l, HostSpec{Name: "peer"})

	wantGreeting(t, h.DialContext, worldServer+":80", "world")
	wantEcho(t, h, worldServer+":123", "world ")
	if greeting, err := fetch(h.DialContext, worldServer+":82"); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a closed port gave %q, %v", greeting, err)
	}

	if conf := cat(t, h, "/etc/resolv.conf"); conf != "nameserver 198.51.100.1" {
		t.Errorf("resolv.conf says %q", conf)
	}
	wantEcho(t, h, "198.51.100.1:53", "resolver ")
	wantGreeting(t, h.DialContext, "198.51.100.1:53", "resolver")

	greet(t, peer.InNetwork, ":80", "peer")
	wantGreeting(t, h.DialContext, "192.0.2.10:80", "peer")
	for _, address := range []string{"127.0.0.1:81", "198.51.100.1:81"} {
		if greeting, err := fetch(h.DialContext, address); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s gave %q, %v", address, greeting, err)
		}
	}
}

func echoUDP(t *testing.T, enter func(func() error) error, address, prefix string) {
	t.Helper()
	var conn net.PacketConn
	must(t, enter(func() (err error) {
		conn, err = net.ListenPacket("udp4", address)
		return err
	}))
	t.Cleanup(func() { must(t, conn.Close()) })
	go func() {
		data := make([]byte, 100)
		for {
			n, from, err := conn.ReadFrom(data)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(append([]byte(prefix), data[:n]...), from)
		}
	}()
}

func wantEcho(t *testing.T, h *Host, address, prefix string) {
	t.Helper()
	conn, err := h.DialContext(t.Context(), "udp", address)
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	for _, message := range []string{"first", "second"} {
		_, err := conn.Write([]byte(message))
		must(t, err)
		answer := make([]byte, 100)
		if n, err := conn.Read(answer); err != nil || string(answer[:n]) != prefix+message {
			t.Fatalf("%s answered %q with %q, %v", address, message, answer[:n], err)
		}
	}
	must(t, conn.Close())
}
