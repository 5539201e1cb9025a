package trial

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/swap"
)

// TestMain is also the old executable, when a guard runs that.
func TestMain(m *testing.M) {
	if executable, guarded := Guarded(); guarded {
		_ = os.WriteFile(executable.Beside("runs"), []byte("old"), 0o644)
		time.Sleep(time.Hour)
	}
	os.Exit(m.Run())
}

// The candidate is a script, and its health is the test's to say.
const running = "#!/bin/sh\nprintf new >\"${ATOLL_TRIAL%/*}/.k0s.runs\"\nexec sleep 3600\n"

type bench struct {
	Guard
	sick, cutOff atomic.Bool
	// asked counts the times that the guard has looked for the API.
	asked atomic.Int32
}

func newBench(t *testing.T, candidate string) *bench {
	b := &bench{}
	b.Guard = Guard{
		Executable: swap.Executable(filepath.Join(t.TempDir(), "k0s")), Log: slog.New(slog.DiscardHandler), Args: []string{"k0s"},
		Steady: 100 * time.Millisecond, Cleared: func() {},
		InReach: func(context.Context) bool { b.asked.Add(1); return !b.cutOff.Load() },
		Components: func(context.Context) (health.History, error) {
			if b.runs() != "new" {
				return health.History{}, errors.New("nothing listens")
			}
			complaint := map[bool]string{true: "it has stopped"}[b.sick.Load()]
			return health.History{Probes: map[string][]health.Probe{"kubelet": {{Error: complaint}}, "helm": {{Error: "a chart fails"}}}}, nil
		},
	}
	hosttest.Write(t, string(b.Executable), "old")
	b.propose(t, "a", candidate)
	return b
}

func (b *bench) propose(t *testing.T, id, candidate string) {
	staged := b.Executable.Beside("next")
	hosttest.Must(t, errors.Join(os.WriteFile(staged, []byte(candidate), 0o755), b.Executable.Propose(staged, swap.Proposal{ID: id, Seconds: 1})))
}

func (b *bench) runs() string {
	which, _ := os.ReadFile(b.Executable.Beside("runs"))
	return string(which)
}

// ends runs the guard, which must reject the candidate for the reason, or without one commit it.
func (b *bench) ends(t *testing.T, reason string) {
	t.Helper()
	replaced := b.Run(t.Context())
	installed, _ := os.ReadFile(string(b.Executable))
	if r := b.Executable.Last(); replaced != (reason == "") || replaced == (string(installed) == "old") || !strings.Contains(r.Reason, reason) || b.Executable.Unsettled() {
		t.Fatalf("replaced is %t, the executable %q, and the record %+v", replaced, installed, r)
	}
}

// when does something once a condition holds.
func when(t *testing.T, holds func() bool, do func()) {
	go func() {
		for !holds() {
			if !pause(t.Context(), time.Millisecond) {
				return
			}
		}
		do()
	}()
}

func TestVerdicts(t *testing.T) {
	for reason, candidate := range map[string]string{
		"":                                   running,
		"it cannot be started":               "no program",
		"ended (exit status 3): no such key": "#!/bin/sh\necho 'Error: no such key' >&2; exit 3",
		"ended (exit status 0)":              "#!/bin/sh\n",
		"its daemon does not answer":         "#!/bin/sh\nexec sleep 3600",
	} {
		t.Run(reason, func(t *testing.T) { newBench(t, candidate).ends(t, reason) })
	}
	t.Run("never healthy", func(t *testing.T) {
		b := newBench(t, running)
		b.sick.Store(true)
		b.ends(t, "not healthy after 1s: kubelet: it has stopped")
	})
}

func TestAnOutageAloneRejectsNothing(t *testing.T) {
	b := newBench(t, running)
	b.sick.Store(true)
	b.cutOff.Store(true)
	// The outage outlasts the limit so far that the old executable is run, and finds the API no more than the new one.
	var triedOld bool
	when(t, func() bool {
		triedOld = triedOld || b.runs() == "old"
		return triedOld && b.runs() == "new"
	}, func() {
		b.cutOff.Store(false)
		b.sick.Store(false)
	})
	b.ends(t, "")
}

func TestShortOutagesDoNotPutTheVerdictOff(t *testing.T) {
	b := newBench(t, running)
	b.sick.Store(true)
	b.InReach = func(context.Context) bool { return b.asked.Add(1)%15 != 0 }
	b.ends(t, "not healthy after 1s")
}

func TestACandidateThatCutsItsHostOffIsRejected(t *testing.T) {
	b := newBench(t, running)
	b.sick.Store(true)
	b.InReach = func(context.Context) bool { return b.runs() == "old" }
	b.ends(t, "in reach with the old executable, and not with the new one")
}

func TestStopsAreFreeAndDeathsAreNot(t *testing.T) {
	b := newBench(t, running)
	b.sick.Store(true)
	b.cutOff.Store(true)
	for range mostStarts + 1 {
		ctx, stop := context.WithCancel(t.Context())
		before := b.asked.Load()
		if when(t, func() bool { return b.asked.Load() > before }, stop); b.Run(ctx) || b.Executable.Last().Verdict != swap.Pending {
			t.Fatalf("a stop has ended the trial: %+v", b.Executable.Last())
		}
	}
	hosttest.Must(t, b.Executable.CountStart("a", mostStarts))
	b.ends(t, fmt.Sprintf("died %d times", mostStarts))
}

func TestANewProposalTakesOver(t *testing.T) {
	b := newBench(t, "#!/bin/sh\nexec sleep 3600")
	b.cutOff.Store(true)
	when(t, func() bool { return b.asked.Load() > 0 }, func() { b.propose(t, "b", running) })
	if b.ends(t, ""); b.Executable.Last().ID != "b" {
		t.Fatalf("the record is %+v", b.Executable.Last())
	}
}

func TestOnlyLesserPartsAreExcused(t *testing.T) {
	now := health.History{Probes: map[string][]health.Probe{NodeReport: {{Error: "not Ready"}}, "etcd": {{Error: "down"}}, "tunnel": {{Error: "down"}}}}
	before := health.History{Probes: map[string][]health.Probe{
		"node": {{Error: "evicts pods: the disk is full"}}, "network-policy": {{Error: health.ErrStarting.Error()}}, "pod-network": {{Error: "no route"}},
	}}
	hosttest.WantText(t, fmt.Sprint(excuses(before)), "[pod-network]")
	before.Probes["node"][0].Error = NotReady + ": no network plugin"
	hosttest.WantText(t, fmt.Sprint(excuses(before)), "[node pod-network]")
	if got := fmt.Sprint(Faults(now, nil), Faults(now, []string{"node", "etcd"})); got != "[etcd: down node-report: not Ready] [etcd: down]" {
		t.Fatal(got)
	}
}
