package virtualip

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

// segment is a network without delay, on a clock of its own.
type segment struct {
	t     *testing.T
	now   time.Time
	hosts []*host
	// announced is the host that the neighbours send to.
	announced *host
}

// host is a controller, and its wire.
type host struct {
	election
	on *segment
	// Nothing passes from or to a host that is cut off.
	cutOff    bool
	heldUntil time.Time
}

func (h *host) advertise(priority uint8) {
	for _, other := range h.on.hosts {
		if other != h && !other.cutOff && !h.cutOff {
			other.hear(h.self, advert{priority: priority, interval: uint8(h.interval.Seconds())}, h.on.now)
		}
	}
}

func (h *host) hold()    { h.heldUntil = h.on.now.Add(3 * h.interval) }
func (h *host) release() { h.heldUntil = time.Time{} }

func (h *host) announce() {
	if !h.cutOff {
		h.on.announced = h
	}
}

func (h *host) hasAddresses() bool { return h.heldUntil.After(h.on.now) }

// newSegment has hosts with rising addresses, of which none is fit yet.
func newSegment(t *testing.T, hosts int) *segment {
	s := &segment{t: t, now: time.Unix(1e9, 0)}
	for i := range hosts {
		h := &host{on: s}
		h.election = election{wire: h, self: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}), interval: time.Second}
		s.hosts = append(s.hosts, h)
	}
	return s
}

// heldBy has all hosts fit, and that with the index came first.
func heldBy(t *testing.T, hosts, index int) (*segment, *host) {
	s := newSegment(t, hosts)
	s.hosts[index].setFit(true, s.now)
	s.run(4 * time.Second)
	for _, h := range s.hosts {
		h.setFit(true, s.now)
	}
	return s, s.holder()
}

func (s *segment) run(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); {
		s.now = s.now.Add(10 * time.Millisecond)
		for _, h := range s.hosts {
			h.tick(s.now)
		}
	}
}

func (s *segment) holders() []*host {
	return slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool { return h.cutOff || !h.hasAddresses() })
}

// holder fails the test unless there is just one, and the neighbours know it.
func (s *segment) holder() *host {
	s.t.Helper()
	holders := s.holders()
	if len(holders) != 1 {
		s.t.Fatalf("%d hosts have the addresses", len(holders))
	}
	if s.announced != holders[0] {
		s.t.Fatalf("the neighbours do not know that %s has the addresses", holders[0].self)
	}
	return holders[0]
}

func (s *segment) staysWith(want *host) {
	s.t.Helper()
	for range 300 {
		if s.run(100 * time.Millisecond); s.holder() != want {
			s.t.Fatalf("the addresses went from %s to %s", want.self, s.holder().self)
		}
	}
}

func TestControllersThatStartTogetherChooseOneHolder(t *testing.T) {
	s := newSegment(t, 3)
	if s.run(time.Minute); len(s.holders()) > 0 {
		t.Fatal("a controller without an API has the addresses")
	}
	for _, h := range s.hosts {
		h.setFit(true, s.now)
	}
	s.run(4 * time.Second)
	s.staysWith(s.holder())
}

func TestAHigherAddressTakesNothingFromAHolderThatWorks(t *testing.T) {
	s, lowest := heldBy(t, 3, 0)
	s.staysWith(lowest)
}

func TestASilentHolderIsReplacedAfterThreeIntervals(t *testing.T) {
	s, dead := heldBy(t, 3, 2)
	dead.cutOff = true
	if s.run(2 * time.Second); len(s.holders()) > 0 {
		t.Fatal("two lost adverts cost the holder its addresses")
	}
	s.run(1500 * time.Millisecond)
	s.staysWith(s.holder())
}

func TestAnUnfitHolderHandsOverAtOnceToOneThatIsFit(t *testing.T) {
	s, unfit := heldBy(t, 3, 2)
	s.hosts[1].setFit(false, s.now)
	if unfit.setFit(false, s.now); unfit.hasAddresses() {
		t.Fatal("it has kept the addresses")
	}
	s.run(400 * time.Millisecond)
	unfit.setFit(true, s.now)
	s.staysWith(s.hosts[0])
}

func TestAHealedPartitionLeavesTheHigherHolder(t *testing.T) {
	// Either may be the first to hear the other, and the last announcement may lie any time back.
	for apart := 5 * time.Second; apart < 20*time.Second; apart += 250 * time.Millisecond {
		s, higher := heldBy(t, 2, 1)
		higher.cutOff = true
		if s.run(apart); s.holder() == higher || !higher.hasAddresses() {
			t.Fatal("each side should have a holder")
		}
		higher.cutOff = false
		if s.run(1100 * time.Millisecond); !slices.Equal(s.holders(), []*host{higher}) {
			t.Fatalf("after %s apart, %d hosts have the addresses", apart, len(s.holders()))
		}
		s.staysWith(higher)
	}
}

func TestTheHoldersLongerIntervalCounts(t *testing.T) {
	s, slow := heldBy(t, 2, 0)
	slow.interval = 10 * time.Second
	s.staysWith(slow)
}

func TestAHolderYieldsToAHigherPriority(t *testing.T) {
	s, h := heldBy(t, 1, 0)
	if h.hear(first, advert{priority: priority - 1}, s.now); !h.hasAddresses() {
		t.Error("it yields to a lower priority from a higher address")
	}
	if h.hear(netip.MustParseAddr("192.0.2.0"), advert{priority: priority + 1}, s.now); h.hasAddresses() {
		t.Error("it does not yield to a higher priority from a lower address")
	}
}

func TestFitnessOutlastsAFewFailuresButNoRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answer error
		next := Holder{Serves: func(context.Context) error { return answer }}.fitness(t.Context())
		for i, step := range []struct {
			answer error
			fit    bool
		}{
			{io.EOF, false}, {nil, true}, {io.EOF, true}, {io.EOF, true}, {nil, true}, {io.EOF, true}, {io.EOF, true}, {io.EOF, false},
			{nil, true}, {&net.OpError{Err: syscall.ECONNREFUSED}, false}, {io.EOF, false}, {nil, true},
		} {
			answer = step.answer
			if fit, err := next(); fit != step.fit || err != nil {
				t.Errorf("check %d: fit is %t, %v", i, fit, err)
			}
		}
	})
}

func TestOnlyALastingRivalIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var others neighbours
		rivalFor := func(seconds int) {
			for range seconds {
				others.sawRival(net.HardwareAddr{2, 0, 0, 0, 0, 7}, []string{"192.0.2.100/24"})
				time.Sleep(time.Second)
			}
		}
		rivalFor(3)
		hosttest.Must(t, others.complaint())
		rivalFor(60)
		hosttest.WantError(t, others.complaint(), "02:00:00:00:00:07 answers for 192.0.2.100/24")
		time.Sleep(grudge)
		hosttest.Must(t, others.complaint())
	})
}
