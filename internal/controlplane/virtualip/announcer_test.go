package virtualip

import (
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

// The kernel at the other end of a cable is the neighbour, so it judges the packets of both families.
func TestAKernelFindsTheAnnouncer(t *testing.T) {
	hosttest.Isolated(t, func() {
		const mac = "02:00:00:00:00:07"
		hosttest.Shell(t, `ip link add node address `+mac+` type veth peer name client; ip link set node up; ip link set client up
			ip address add 192.0.2.1/24 dev client; ip address add 2001:db8::1/64 dev client nodad`)
		card, err := net.InterfaceByName("node")
		hosttest.Must(t, err)
		a, wanted := &Announcer{Log: slog.New(slog.DiscardHandler)}, map[int][]netip.Addr{card.Index: pooled}
		defer a.Stop()
		await := func(what string, holds func(setErr error) bool) {
			t.Helper()
			for deadline := time.Now().Add(time.Minute); !holds(a.Set(wanted)); time.Sleep(50 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%s did not happen: %v\n%s", what, a.Set(wanted), hosttest.Shell(t, "ip neighbour"))
				}
			}
		}
		// Only an answer to its own question makes an entry reachable.
		found := func(setErr error) bool {
			for _, addr := range pooled {
				if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9))); err == nil {
					_, _ = conn.Write(nil)
					_ = conn.Close()
				}
			}
			table := hosttest.Shell(t, "ip neighbour show dev client nud reachable; ip neighbour flush dev client nud stale nud delay")
			return setErr == nil && strings.Count(table, mac) == len(pooled)
		}
		says := func(part string) func(error) bool {
			return func(err error) bool { return err != nil && strings.Contains(err.Error(), part) }
		}
		await("the first answer", found)

		hosttest.Shell(t, "ip link set client down")
		await("the loss of the link", says("node has no link"))
		hosttest.Shell(t, "ip link set client up; ip address replace 2001:db8::1/64 dev client nodad")
		await("an answer after its return", found)

		a.Stop()
		hosttest.Shell(t, "ip address add 2001:db8::20/64 dev client nodad")
		await("a complaint about the address in use", says("answers for 2001:db8::20"))
	}, "ip")
}

// cabled returns an announcer, and one address for it on a cable whose other end has the address client.
func cabled(t *testing.T, client string) (*Announcer, map[int][]netip.Addr) {
	hosttest.Shell(t, "ip link add node type veth peer name client; ip link set node up; ip link set client up; ip address add "+client+"/24 dev client")
	card, err := net.InterfaceByName("node")
	hosttest.Must(t, err)
	return &Announcer{Log: slog.New(slog.DiscardHandler)}, map[int][]netip.Addr{card.Index: pooled[:1]}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s did not happen", what)
		}
	}
}

// Such a machine puts the next probe off for ever.
func TestAMachineThatIsNeverSilentIsNamed(t *testing.T) {
	hosttest.Isolated(t, func() {
		a, wanted := cabled(t, pooled[0].String())
		defer a.Stop()
		eventually(t, "a complaint", func() bool {
			if conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: net.IPv4(192, 0, 2, 99), Port: 9}); err == nil {
				_, _ = conn.Write(nil)
				_ = conn.Close()
			}
			err := a.Set(wanted)
			return err != nil && strings.Contains(err.Error(), "answers for 192.0.2.20")
		})
	}, "ip")
}

func TestOneCallMendsAnInterfaceThatWasDownMeanwhile(t *testing.T) {
	hosttest.Isolated(t, func() {
		a, wanted := cabled(t, "192.0.2.1")
		defer a.Stop()
		eventually(t, "the start", func() bool { return a.Set(wanted) == nil })
		hosttest.Shell(t, "ip link set node down; ip link set node up")
		for _, p := range a.posts {
			<-p.done
		}
		eventually(t, "the link's return", func() bool { return strings.Contains(hosttest.Shell(t, "ip link show node"), "state UP") })
		hosttest.WantError(t, a.Set(wanted), "cannot announce on node")
		if len(a.posts) != 1 {
			t.Fatal("nothing serves the interface")
		}
		hosttest.Must(t, a.Set(wanted))
	}, "ip")
}
