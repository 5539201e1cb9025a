package supervise

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

// TestMain plays the children, which are this executable under a name that starts with "child".
func TestMain(m *testing.M) {
	if !strings.HasPrefix(os.Args[0], "child") {
		m.Run()
		return
	}
	if os.Args[1] == "fail" {
		fmt.Fprint(os.Stderr, os.Args[2])
		os.Exit(3)
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	fmt.Printf("%s is up with token=%s own=%s secret=%s\n", os.Args[0], os.Getenv("K0S_TOKEN"), os.Getenv("OWN"), os.Getenv("SECRET"))
	for range terminated {
		if os.Args[1] != "stubborn" {
			fmt.Println(os.Args[0], "is leaving")
			return
		}
	}
}

type fixture struct {
	*Group
	t   *testing.T
	ctx context.Context

	mu     sync.Mutex
	logged strings.Builder
}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	ctx, fail := context.WithCancelCause(t.Context())
	f := &fixture{t: t, ctx: ctx}
	log := slog.New(slog.NewTextHandler(f, nil))
	f.Group = NewGroup(log, health.NewTracker(log), func(name string) string { return filepath.Join(dir, name) }, fail)
	t.Cleanup(f.Stop)
	return f
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logged.Write(p)
}

func (f *fixture) log() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logged.String()
}

func (f *fixture) await(what string, condition func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("gave up waiting until %s:\n%s", what, f.log())
		}
	}
}

// awaitRun returns the process ID of a child's nth run.
func (f *fixture) awaitRun(name string, n int) (pid int) {
	f.t.Helper()
	f.await(name+" is up", func() bool {
		if strings.Count(f.log(), name+" is up") < n {
			return false
		}
		text, _ := os.ReadFile(f.pidFile(name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	return pid
}

func (f *fixture) events(name string) []health.Event { return f.Health.History(10).Events[name] }

func neverReady(context.Context) error { return errors.New("not yet") }

func TestChildComesBack(t *testing.T) {
	for _, tt := range []struct {
		name, event string
		end         func(p *Process, pid int) error
	}{
		{"killed", "was ended from outside (signal: killed)", func(_ *Process, pid int) error { return syscall.Kill(pid, syscall.SIGKILL) }},
		{"exited cleanly", "stopped (exit status 0)", func(_ *Process, pid int) error { return syscall.Kill(pid, syscall.SIGTERM) }},
		{"restarted", "restarted on request", func(p *Process, _ int) error { p.Restart(); return nil }},
	} {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t)
			process := f.Start(Program{Name: "child", Args: []string{"run"}})
			first := f.awaitRun("child", 1)
			must(t, tt.end(process, first))
			if f.awaitRun("child", 2) == first {
				t.Error("the PID file names the old process")
			}
			f.await("it is healthy", func() bool { return process.Healthy() && len(f.Health.Problems()) == 0 })
			hosttest.WantText(t, fmt.Sprint(f.events("child")), tt.event)
		})
	}
}

func TestFailingChildIsRetriedAndExplained(t *testing.T) {
	f := newFixture(t)
	f.Start(Program{Name: "child", Args: []string{"fail", "Error: disk full\nshutting down"}, Probe: neverReady})
	f.await("it has failed twice", func() bool { return len(f.events("child")) >= 2 })
	hosttest.WantText(t, fmt.Sprint(f.Health.Problems()), "exit status 3", "its last error: Error: disk full")
	must(t, f.ctx.Err())
}

func TestRejectedFlagsEndTheDaemon(t *testing.T) {
	f := newFixture(t)
	process := f.Start(Program{Name: "child", Args: []string{"fail", "Error: unknown flag: --typo\nUsage:\n"}, Probe: neverReady})
	f.await("the daemon fails", func() bool { return f.ctx.Err() != nil })
	hosttest.WantError(t, process.Ready(f.ctx), "child does not accept its flags", "--typo")
}

func TestStopEndsChildrenNewestFirstAndKillsTheStubborn(t *testing.T) {
	f := newFixture(t)
	var pids []int
	for _, p := range []Program{
		{Name: "child-1", Args: []string{"run"}},
		{Name: "child-2", Args: []string{"stubborn"}, StopTimeout: time.Millisecond},
		{Name: "child-3", Args: []string{"run"}},
	} {
		f.Start(p)
		pids = append(pids, f.awaitRun(p.Name, 1))
	}
	f.Stop()
	rest := f.log()
	for _, want := range []string{"child-3 is leaving", "is killed", "child-1 is leaving"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order:\n%s", want, f.log())
		}
	}
	for _, pid := range pids {
		if _, err := os.Stat("/proc/" + strconv.Itoa(pid)); err == nil {
			t.Errorf("the process %d is left", pid)
		}
	}
	if files, _ := filepath.Glob(f.pidFile("*")); len(files) > 0 || len(f.Health.Problems()) > 0 {
		t.Errorf("left behind: %v, %v", files, f.Health.Problems())
	}
}

func TestStopWhileHeldBackStartsNothing(t *testing.T) {
	f := newFixture(t)
	f.Start(Program{Name: "child", Args: []string{"run"}, Before: func(ctx context.Context) { <-ctx.Done() }})
	if f.Stop(); strings.Contains(f.log(), "started") {
		t.Error(f.log())
	}
}

func TestChildGetsItsOwnVariablesAndNoToken(t *testing.T) {
	t.Setenv("K0S_TOKEN", "hunter2")
	t.Setenv("OWN", "shared")
	t.Setenv("CHILD_A_OWN", "mine")
	f := newFixture(t)
	f.Start(Program{Name: "child-a", Args: []string{"run"}, Env: []string{"SECRET=given"}})
	f.awaitRun("child-a", 1)
	hosttest.WantText(t, f.log(), "token= own=mine secret=given")
}

func TestEnvironment(t *testing.T) {
	for _, tt := range []struct{ component, daemon, want string }{
		{"kubelet", "K0S_TOKEN=t NOTIFY_SOCKET=s A=b=c", "A=b=c"},
		{"containerd", "CONTAINERD_HTTPS_PROXY=own HTTPS_PROXY=all", "HTTPS_PROXY=all HTTPS_PROXY=own"},
		{"kubelet", "CONTAINERD_HTTPS_PROXY=own KUBELET_=x", "CONTAINERD_HTTPS_PROXY=own KUBELET_=x"},
		{"etcd", "ETCD_NO_PROXY=own ETCD_NAME=one", "ETCD_NAME=one NO_PROXY=own"},
	} {
		if got := environment(tt.component, strings.Fields(tt.daemon)); !slices.Equal(got, strings.Fields(tt.want)) {
			t.Errorf("%s with %s: %q", tt.component, tt.daemon, got)
		}
	}
}

func TestReasonForAnExit(t *testing.T) {
	for _, tt := range []struct {
		name, before, reason, after string
		rejectedFlags               bool
	}{
		{name: "silence"},
		{name: "last line, unfinished", before: "one\n", reason: "two"},
		{name: "last klog error", before: "E0101 first\n", reason: "E0101 second", after: "\nI0101 bye\n"},
		{name: "zap", reason: `{"level":"fatal","msg":"no space"}`, after: "\nbye\n"},
		{name: "logrus", reason: `time=1 level=error msg=no`, after: "\nbye\n"},
		{name: "panic above its trace", before: "E0101 earlier\n", reason: "panic: nil map", after: "\ngoroutine 1\nError: later\n"},
		{name: "long line", reason: strings.Repeat("x", maxReason) + "...", after: "more"},
		{name: "unknown flag above the usage", reason: "flag provided but not defined: -typo", after: "\nUsage:\n", rejectedFlags: true},
		{name: "the kubelet's way", reason: `E0101 1 run.go:72] "command failed" err="failed to parse kubelet flag: invalid argument \"x\" for \"--v\" flag"`, rejectedFlags: true},
		{name: "bad value", reason: `Error: invalid argument "x" for "--v" flag: no number`, rejectedFlags: true},
	} {
		out := newOutput(slog.New(slog.DiscardHandler), "child")
		// Pipes cut lines anywhere.
		for chunk := range slices.Chunk([]byte(tt.before+tt.reason+tt.after), 7) {
			_, _ = out.Write(chunk)
		}
		if out.flush(); out.reason() != tt.reason || out.rejectedFlags() != tt.rejectedFlags {
			t.Errorf("%s: %q, rejected flags %t", tt.name, out.reason(), out.rejectedFlags())
		}
	}
}

func TestOutputWithoutNewlinesIsNotHoarded(t *testing.T) {
	out := newOutput(slog.New(slog.DiscardHandler), "child")
	for range 10 {
		if _, _ = out.Write(make([]byte, maxLine/3)); len(out.partial) >= maxLine {
			t.Fatalf("%d bytes are held", len(out.partial))
		}
	}
}

func TestHTTPProbeNamesTheFailedChecks(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld\n[-]informer-sync failed", http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	must(t, HTTPProbe(server.URL+"/livez", nil)(t.Context()))
	hosttest.WantError(t, HTTPProbe(server.URL+"/readyz", nil)(t.Context()), "500", "failed checks: etcd, informer-sync")
}

func TestOrdinaryLogLineIsNoRejectedFlag(t *testing.T) {
	out := newOutput(slog.New(slog.DiscardHandler), "kubelet")
	_, _ = out.Write([]byte(`E0101 "Error syncing pod" err="invalid value \"x\" for annotation" pod="kube-system/web"` + "\npanic: the real cause\n"))
	if out.rejectedFlags() || out.reason() != "panic: the real cause" {
		t.Errorf("rejected flags %t, reason %q", out.rejectedFlags(), out.reason())
	}
}

func TestRejectedFlagsEndTheDaemonWithoutAProbeToo(t *testing.T) {
	f := newFixture(t)
	f.Start(Program{Name: "child", Args: []string{"fail", "Error: unknown flag: --typo\n"}})
	f.await("it has exited", func() bool { return f.ctx.Err() != nil || len(f.events("child")) > 0 })
	if f.ctx.Err() == nil {
		t.Error("the child is restarted for ever")
	}
}

func TestTrialEndsWithTheFirstExit(t *testing.T) {
	f := newFixture(t)
	failing := f.Start(Program{Name: "child-a", Args: []string{"fail", "Error: unknown flag: --typo"}, RemoteArgs: true, Probe: neverReady})
	hosttest.WantError(t, failing.Trial(f.ctx), "unknown flag: --typo")
	must(t, f.Start(Program{Name: "child-b", Args: []string{"run"}}).Trial(f.ctx))
	hosttest.WantError(t, RunOnce(f.ctx, "child-c", []string{"fail", "Error: no such gate\nUsage:"}), "no such gate")
}

func TestStrandedChildIsKilledAtOnce(t *testing.T) {
	f := newFixture(t)
	f.Start(Program{Name: "child", Args: []string{"run"}, Stranded: func() bool { return true }})
	f.awaitRun("child", 1)
	if f.Stop(); strings.Contains(f.log(), "is leaving") {
		t.Errorf("it was asked to stop:\n%s", f.log())
	}
}

func TestHungChildIsKilledButAFailingOneIsNot(t *testing.T) {
	f := newFixture(t)
	var hung atomic.Bool
	var refusals atomic.Int32
	works := func(context.Context) error { return nil }
	f.Start(Program{Name: "child-hung", Args: []string{"stubborn"}, HungAfter: 40 * time.Millisecond, StopTimeout: time.Millisecond, Probe: works, Alive: func(context.Context) error {
		// Three failures in a row are no hang.
		if hung.Load() || refusals.Add(1)%hungChecks != 0 {
			return errors.New("no answer")
		}
		return nil
	}})
	first := f.awaitRun("child-hung", 1)
	f.await("many checks", func() bool { return refusals.Load() > 3*hungChecks })
	if events := f.events("child-hung"); len(events) > 0 {
		t.Fatalf("it was restarted: %v", events)
	}
	hung.Store(true)
	if second := f.awaitRun("child-hung", 2); second == first {
		t.Errorf("the process %d lives on", first)
	}
	hosttest.WantText(t, fmt.Sprint(f.events("child-hung")), "hung, and was killed", "no answer")
}

func TestOnlySilenceCountsAsAHangByDefault(t *testing.T) {
	refusing := &Process{program: Program{Probe: neverReady}}
	must(t, refusing.alive(t.Context(), time.Minute))
	silent := &Process{program: Program{Probe: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}}}
	hosttest.WantError(t, silent.alive(t.Context(), time.Millisecond), "deadline")
}
