package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/agent"
	"atoll.dev/atoll/internal/swap"
	"atoll.dev/atoll/internal/version"
)

const (
	allOfThem = "{discovery: {selector: {}}}"
	everyHost = "targets: {controllers: " + allOfThem + ", workers: " + allOfThem + "}"
	// An update of several hosts, each of which starts twice.
	planPatience = 8 * time.Minute
)

func onlyWorkers(names ...string) string {
	return "targets: {workers: {discovery: {static: {nodes: [" + strings.Join(names, ", ") + "]}}}}"
}

// build is a file on a depot.
type build struct {
	version, url, sha256 string
	content              []byte
}

// laterBuild reads one of those that `make updates` has linked.
func laterBuild(t testing.TB, name string) build {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(filepath.Dir(setting(t, "ATOLL_IMAGES")), "updates", name))
	must(t, wrap("run `make updates`", err))
	identity, err := version.Identify(bytes.NewReader(content))
	must(t, err)
	return build{version: identity.Version, content: content}
}

// depot is a plain web server on a lab host.
type depot struct {
	base string
	mux  *http.ServeMux
}

func (h host) depot(t *testing.T) depot {
	d := depot{h.url(8000, "/"), http.NewServeMux()}
	server := &http.Server{Handler: d.mux}
	listener := h.listen(t, ":8000")
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return d
}

// offer serves a build with more bytes at its end, such as a word for test/standin.
func (d depot) offer(name string, b build, ending string) build {
	content := func() io.Reader { return io.MultiReader(bytes.NewReader(b.content), strings.NewReader(ending)) }
	d.mux.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, content()) })
	sum := sha256.New()
	_, _ = io.Copy(sum, content())
	b.url, b.sha256 = d.base+name, fmt.Sprintf("%x", sum.Sum(nil))
	return b
}

func (b build) payload() string {
	return fmt.Sprintf("version: '%s', platforms: {%s: {url: '%s', sha256: '%s'}}", b.version, agent.Platform, b.url, b.sha256)
}

func executableCommand(b build, fields ...string) string {
	return "{k0supdate: {" + b.payload() + ", " + strings.Join(fields, ", ") + "}}"
}

// applyYAML is `kubectl apply`, repeated while the kind is still being defined.
func (c cluster) applyYAML(t testing.TB, text string) {
	t.Helper()
	c.controller.write(t, "/tmp/object.yaml", text)
	eventually(t, func() error {
		output, err := c.controller.try(t, "kubectl", "apply", "-f", "/tmp/object.yaml")
		return wrap(output, err)
	})
}

func planYAML(name string, commands ...string) string {
	return fmt.Sprintf("{apiVersion: autopilot.k0sproject.io/v1beta2, kind: Plan, metadata: {name: %s}, spec: {id: a, timestamp: now, commands: [%s]}}",
		name, strings.Join(commands, ", "))
}

const planPath = "/apis/autopilot.k0sproject.io/v1beta2/plans/autopilot"

func (c cluster) replacePlan(t testing.TB, commands ...string) {
	t.Helper()
	eventually(t, func() error {
		hosts, _ := c.controller.try(t, "update", "status")
		return unless(strings.Contains(hosts, "HOST") && !strings.Contains(hosts, "no part in plans"), "not all hosts have reported:\n%s", hosts)
	})
	c.kubectl(t, "delete", "plan", "autopilot", "--ignore-not-found")
	c.applyYAML(t, planYAML("autopilot", commands...))
}

func (c cluster) plan(ctx context.Context) (v1beta2.PlanStatus, error) {
	var plan v1beta2.Plan
	data, err := c.CoreV1().RESTClient().Get().AbsPath(planPath).Timeout(3 * time.Second).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(data, &plan)
	}
	return plan.Status, err
}

// awaitPlan waits until the plan is in a state, with all the parts in its description. Any other end fails the test.
func (c cluster) awaitPlan(t testing.TB, state v1beta2.State, parts ...string) (status v1beta2.PlanStatus) {
	t.Helper()
	var last string
	within(t, planPatience, func() error {
		var err error
		if status, err = c.plan(t.Context()); err != nil {
			return err
		}
		now := fmt.Sprint(status.State, " ", status.Progress, " ", status.Description)
		if now != last && status.State != "" && status.State != v1beta2.Schedulable {
			last = now
			t.Log(time.Now().Format(time.TimeOnly), now)
		}
		err = errors.Join(unless(status.State == state, "the plan is %s: %+v", now, status.Commands), containing(status.Description, parts...))
		if err != nil && status.State != "" && !status.State.Running() {
			t.Fatal(err)
		}
		return err
	})
	return status
}

// hostStates lists a command's hosts, such as "c1:SignalCompleted w1:SignalPending".
func hostStates(c v1beta2.CommandStatus) string {
	var parts []string
	for _, h := range slices.Concat(c.Hosts().Controllers, c.Hosts().Workers) {
		parts = append(parts, h.Name+":"+string(h.State))
	}
	return strings.Join(parts, " ")
}

// executable is the host's, as this machine reaches it.
func (h host) executable() swap.Executable {
	if h.program != "" {
		return swap.Executable(h.Path("/usr/local/bin/" + h.program))
	}
	return swap.Executable(h.Path("/usr/local/bin/atoll"))
}

// awaitSettled waits until the hosts are healthy and open on a version, with that as their file, and nothing staged beside it.
func (c cluster) awaitSettled(t testing.TB, want string, hosts ...host) {
	t.Helper()
	for _, h := range hosts {
		eventually(t, func() error {
			s, err := h.status(t)
			staged, _ := filepath.Glob(h.executable().Beside("plan.*"))
			return errors.Join(err, unless(s.Version == want && !s.OnTrial && len(s.Problems) == 0 && len(staged) == 0 && !h.executable().Unsettled(),
				"%s runs %s, on trial: %t, with the problems %v and the files %q", h.Name(), s.Version, s.OnTrial, s.Problems, staged))
		})
		equal(t, "the file of "+h.Name(), h.atoll(t, "version"), want+"\n")
	}
	eventually(t, func() error {
		nodes, err := c.controller.try(t, "kubectl", "get", "nodes", "--no-headers")
		return errors.Join(err, unless(!strings.Contains(nodes, "NotReady") && !strings.Contains(nodes, "SchedulingDisabled"), "the nodes are\n%s", nodes))
	})
}

// daemons lists the runs of the hosts' daemons. Any restart changes it.
func daemons(t testing.TB, hosts ...host) (ids string) {
	t.Helper()
	for _, h := range hosts {
		s, err := h.status(t)
		must(t, err)
		ids += h.Name() + ":" + s.K0sVars.InvocationID + " "
	}
	return ids
}

// steadyClient repeats a request as client-go does: up to ten more times, a second apart.
type steadyClient struct {
	requests, repeated, mostTries int
	failures                      []error
}

// keepAsking runs until stop, which fails the test if a request has failed for good.
func keepAsking(t *testing.T, name string, request func(context.Context) error) (stop func()) {
	c := &steadyClient{}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-ticks {
			c.ask(t.Context(), request)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		t.Logf("%s: %d requests, of which %d were repeated, at most %d times", name, c.requests, c.repeated, c.mostTries-1)
		if c.requests == 0 || len(c.failures) > 0 {
			t.Errorf("%s: %v", name, errors.Join(c.failures...))
		}
	})
	t.Cleanup(stop)
	return stop
}

func (c *steadyClient) ask(ctx context.Context, request func(context.Context) error) {
	const retries = 10
	c.requests++
	for tries := 1; ctx.Err() == nil; tries++ {
		attempt, cancel := context.WithTimeout(ctx, 3*time.Second)
		err := request(attempt)
		cancel()
		if c.mostTries = max(c.mostTries, tries); tries == 2 {
			c.repeated++
		}
		if err == nil {
			return
		} else if tries > retries {
			c.failures = append(c.failures, fmt.Errorf("at %s: %w", time.Now().Format(time.TimeOnly), err))
			return
		}
		time.Sleep(time.Second)
	}
}
