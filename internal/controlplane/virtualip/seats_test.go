package virtualip

import (
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

var pooled = []netip.Addr{netip.MustParseAddr("192.0.2.20"), netip.MustParseAddr("192.0.2.21"), netip.MustParseAddr("2001:db8::20")}

// lan carries encoded frames between nodes, on a clock of its own.
type lan struct {
	t       *testing.T
	now     time.Time
	nodes   []*lanNode
	transit []func()
	// believed is the neighbours' table.
	believed  map[netip.Addr]hardware
	bulletins int
	// echo, if set, answers every probe with the neighbours' table, as some switches do.
	echo bool
}

type lanNode struct {
	*seats
	on     *lan
	tag    clusterTag
	cutOff bool
}

func (l *lan) add(cluster byte) *lanNode {
	n := &lanNode{on: l, tag: clusterTag{cluster}}
	n.seats = newSeats(n, hardware{2, 0, 0, 0, 0, byte(len(l.nodes) + 1)}, slog.New(slog.DiscardHandler), l.now)
	n.want(pooled, l.now)
	l.nodes = append(l.nodes, n)
	return n
}

// newLAN has the first node hold all addresses, and more that came later.
func newLAN(t *testing.T, more int) (*lan, *lanNode) {
	l := &lan{t: t, now: time.Unix(1e9, 0), believed: map[netip.Addr]hardware{}}
	first := l.add(1)
	l.run(time.Second)
	for range more {
		l.add(1)
	}
	l.staysWith(first)
	return l, first
}

func (n *lanNode) deliver(receive func(*lanNode)) {
	for _, other := range n.on.nodes {
		if other != n && !n.cutOff && !other.cutOff {
			n.on.transit = append(n.on.transit, func() { receive(other) })
		}
	}
}

func (n *lanNode) publish(entries []entry) {
	n.on.bulletins++
	frame := bulletin{n.self, entries}.encode(n.tag)
	n.deliver(func(other *lanNode) {
		if b, ok := decodeBulletin(frame, other.tag); ok {
			other.hearBulletin(b, n.on.now)
		}
	})
}

func (n *lanNode) say(u utterance) {
	_, packet := u.encodeND()
	received, ok := decodeND(packet, n.self)
	if u.as.Is4() || u.asks.Is4() {
		_, packet = u.encodeARP()
		received, ok = decodeARP(packet)
	}
	if !ok || received != (utterance{speaker: u.speaker, as: u.as, asks: u.asks}) {
		n.on.t.Fatalf("%+v arrived as %+v", u, received)
	}
	if u.as.IsValid() && !n.cutOff {
		n.on.believed[u.as] = n.self
	} else if n.on.echo {
		n.on.transit = append(n.on.transit, func() { n.hearNeighbour(utterance{speaker: n.on.believed[u.asks], as: u.asks}, n.on.now) })
	}
	n.deliver(func(other *lanNode) { other.hearNeighbour(received, n.on.now) })
}

func (l *lan) run(d time.Duration) {
	for end := l.now.Add(d); l.now.Before(end); l.now = l.now.Add(10 * time.Millisecond) {
		for _, n := range l.nodes {
			if !l.now.Before(n.due()) {
				n.tick(l.now)
			}
		}
		for ; len(l.transit) > 0; l.transit = l.transit[1:] {
			l.transit[0]()
		}
	}
}

// heldBy checks that each address has one holder, of these, and that the neighbours know it.
func (l *lan) heldBy(candidates ...*lanNode) {
	l.t.Helper()
	for _, addr := range pooled {
		holders := slices.DeleteFunc(slices.Clone(l.nodes), func(n *lanNode) bool { return n.cutOff || n.byAddress[addr] == nil || !n.byAddress[addr].holds })
		if len(holders) != 1 || !slices.Contains(candidates, holders[0]) || l.believed[addr] != holders[0].self {
			l.t.Fatalf("%s has %d holders or the wrong one, and the neighbours send to %s", addr, len(holders), l.believed[addr])
		}
	}
}

func (l *lan) staysWith(n *lanNode) {
	l.t.Helper()
	for range 300 {
		l.run(100 * time.Millisecond)
		l.heldBy(n)
	}
}

func TestNodesThatStartTogetherAgreeWithinASecond(t *testing.T) {
	for range 200 {
		l := &lan{t: t, now: time.Unix(1e9, 0), believed: map[netip.Addr]hardware{}}
		for range 10 {
			l.add(1)
		}
		l.run(time.Second)
		l.heldBy(l.nodes...)
	}
}

func TestAtRestOneBulletinASecondCarriesAllAddresses(t *testing.T) {
	l, first := newLAN(t, 5)
	l.bulletins = 0
	if l.staysWith(first); l.bulletins != 30 {
		t.Errorf("there were %d in 30 s", l.bulletins)
	}
	for _, n := range l.nodes {
		hosttest.Must(t, n.complaint(l.now))
	}
}

func TestASilentNodeIsReplacedWithinFourSeconds(t *testing.T) {
	for _, echo := range []bool{false, true} {
		l, first := newLAN(t, 2)
		first.cutOff, l.echo = true, echo
		l.run(4 * time.Second)
		l.heldBy(l.nodes[1:]...)

		first.cutOff = false
		l.run(2 * time.Second)
		l.heldBy(l.nodes...)
	}
}

func TestANodeThatStandsDownIsReplacedWithinASecond(t *testing.T) {
	l, first := newLAN(t, 2)
	first.want(nil, l.now)
	l.run(time.Second)
	l.heldBy(l.nodes[1:]...)
}

func TestAnotherClustersAddressIsLeftAloneUntilItIsFree(t *testing.T) {
	l, theirs := newLAN(t, 0)
	ours := l.add(2)
	l.staysWith(theirs)
	hosttest.WantError(t, ours.complaint(l.now), "the machine 02:00:00:00:00:01 answers for 192.0.2.20", "2001:db8::20")
	hosttest.Must(t, theirs.complaint(l.now))

	theirs.want(nil, l.now)
	l.run(4 * time.Second)
	l.heldBy(ours)
	hosttest.Must(t, ours.complaint(l.now))
}

func TestShortFramesAreDropped(t *testing.T) {
	self := hardware{2, 0, 0, 0, 0, 1}
	_, arp := utterance{speaker: self, as: pooled[0]}.encodeARP()
	_, nd := utterance{speaker: self, asks: pooled[2]}.encodeND()
	for _, c := range []struct {
		frame   []byte
		decodes func([]byte) bool
	}{
		{bulletin{self, []entry{{pooled[0], priority}}}.encode(clusterTag{}), func(f []byte) bool { _, ok := decodeBulletin(f, clusterTag{}); return ok }},
		{arp, func(f []byte) bool { _, ok := decodeARP(f); return ok }},
		{nd, func(f []byte) bool { _, ok := decodeND(f, self); return ok }},
	} {
		padded := append(slices.Clone(c.frame), 0, 0, 0, 0, 0, 0, 0, 0, 0)
		for size := range len(padded) {
			if c.decodes(padded[:size:size]) != (size >= len(c.frame)) {
				t.Errorf("%d bytes of %x were misjudged", size, c.frame)
			}
		}
	}
}
