package autopilot

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/version"
)

func TestChecksRefuseBeforeAnyOrder(t *testing.T) {
	static := func(kind, name string) string {
		return "targets: {" + kind + ": {discovery: {static: {nodes: [" + name + "]}}}}"
	}
	const nextMinor = "v1.38.0+atoll.0"
	for want, c := range map[string]struct {
		command string
		upset   func(*world)
	}{
		"IncompleteTargets: nobody: the cluster has no such controller": {update("v1.37.1+k0s.0", static("controllers", "nobody")), nil},
		"IncompleteTargets: cw2: it is a controller":                    {update(newVersion, static("workers", "cw2")), nil},
		"IncompleteTargets: w1: spec.commands[1] has no file":           {update(newVersion, everywhere), func(w *world) { w.reports["w1"].Platform = "linux-arm64" }},
		"IncompleteTargets: c1: it takes no part":                       {update(newVersion, everywhere), func(w *world) { w.reports["c1"].Version = "" }},
		"Restricted: c1: the controller cw2 runs with":                  {update(newVersion, everywhere), func(w *world) { w.reports["cw2"].Excludes = []string{"controller"} }},
		"Warning: spec.commands[1].k0supdate.version: v1.37.3+k0s.0":    {update("v1.37.3+k0s.0", everywhere), nil},
		"Warning: c1: it runs v1.37.2+atoll.1, and the executable is":   {update("v1.37.2+atoll.0", everywhere), nil},
		"Warning: c1: it runs v1.37.2+atoll.1, and v1.39.0+atoll.0":     {update("v1.39.0+atoll.0", everywhere), nil},
		"Warning: w1: v1.38.0+atoll.0 is newer than":                    {update(nextMinor, static("workers", "w1")), nil},
		"Warning: cw2: it runs v1.37.2+atoll.1, and pods must not":      {update(nextMinor, everywhere, "skipDrain: true, forceupdate: true"), nil},
		"Warning: v1.38.0+atoll.0 removes APIs that are in use: tills":  {update(nextMinor, everywhere), func(w *world) { w.removed = []string{"tills"} }},
		"Warning: spec.commands[1]: give it either":                     {"{}", nil},
		"Warning: spec.commands[1]: it names no host":                   {update(newVersion, "targets: {}"), nil},
		"Warning: spec.commands[1].k0supdate.trialTimeout":              {update(newVersion, everywhere, "trialTimeout: soon"), nil},
		"Warning: spec.commands[1].k0supdate.targets.workers.discovery.selector.fields": {
			update(newVersion, "targets: {workers: {discovery: {selector: {fields: spec.a=b}}}}"), nil},
		"Warning: spec.commands[1].airgapupdate.platforms.linux-amd64.sha256": {strings.Replace(images, "url:", "sha256: abc, url:", 1), nil},
		"Warning: spec.commands[1].airgapupdate.platforms.linux-amd64.url":    {strings.Replace(images, "http:", "file:", 1), nil},
	} {
		w := newWorld(t, "c1", "cw2", "w1")
		if c.upset != nil {
			c.upset(w)
		}
		w.apply(strings.Replace(images, all, "{discovery: {static: {nodes: [cw2]}}}", 1), c.command)
		r := w.round()
		status := r.plan.Status
		if got := fmt.Sprint(status.State, ": ", status.Description); !strings.HasPrefix(got, want) || status.Commands[1].State != status.State || len(r.orders())+len(r.chores) > 0 {
			t.Errorf("got %q with %s and the orders %v, want %q", got, states(r), r.orders(), want)
		}
	}
}

func TestForceSkipsTheVersionChecks(t *testing.T) {
	for _, version := range []string{"v1.37.2+atoll.0", oldVersion, "v1.39.0+atoll.0"} {
		w := newWorld(t, "c1", "w1")
		w.removed = []string{"tills"}
		w.apply(update(version, everywhere, "forceupdate: true"))
		w.runUntil(saying("updating w1"))
	}
}

// TestSafeguardsHold lets the hosts get on at any pace, controllers fail, and the leader change and forget.
func TestSafeguardsHold(t *testing.T) {
	for seed := range uint64(300) {
		random, limit := rand.New(rand.NewPCG(seed, 0)), 1+int(seed%3)
		w := newWorld(t, "cw1", "cw2", "c3", "w1", "w2", "w3", "w4")
		w.apply(images, update(newVersion, fmt.Sprintf("targets: {controllers: %s, workers: {limits: {concurrent: %d}, discovery: {selector: {}}}}", all, limit)))
		fetched, going, busiest := map[string]bool{}, map[string]bool{}, 0
		for rounds := 0; ; rounds++ {
			r := w.round()
			check := func(holds bool, rule string) {
				if !holds {
					t.Fatalf("seed %d: broken is: %s; the plan is %s", seed, rule, w.stored)
				}
			}
			if check(rounds < 2000, "a plan ends"); !r.active() {
				check(r.plan.Status.State == v1beta2.Completed && r.plan.Status.Progress == "13/13" && len(r.orders()) == 0, "it completes")
				check(!slices.ContainsFunc(w.names, func(name string) bool { return w.reports[name].Version != newVersion || w.closed[name] }), "all are updated and open")
				check(busiest == limit, "the limit is used")
				break
			}
			sent := r.where(func(e entry) bool { return e.State == v1beta2.SignalSent })
			for _, e := range sent {
				earlier := r.where(func(o entry) bool {
					return o.unfinished() && (o.index < e.index || o.index == e.index && o.asController && !e.asController)
				})
				check(len(fetched) == len(w.names) && r.plan.Status.Backup != "", "files and a backup come first")
				check(len(earlier) == 0, "commands in order, and controllers before workers")
				check(len(sent) == 1 || e.index == 1 && !e.asController && len(sent) <= limit, "no more at once than allowed")
				if key := fmt.Sprint(e.Name, e.index); e.Step == v1beta2.Updating && !going[key] {
					going[key] = true
					check(!e.asController || !w.down["cw1"] && !w.down["c3"], "a controller goes only while all are ready")
					check(w.closed[e.Name] == (e.index == 1 && e.Name != "c3"), "a node is drained for an executable, and not for images")
				}
			}
			busiest = max(busiest, len(sent))
			for _, m := range r.site.Hosts() {
				if random.IntN(3) == 0 {
					if w.obey(m.Name, r.orders()[m.Host]); w.reports[m.Name].Phase == order.Fetched {
						fetched[m.Name] = true
					}
				}
			}
			for _, c := range r.chores {
				if random.IntN(2) == 0 {
					w.finished[c] = outcome{result: "/backup"}
				}
			}
			w.down["cw1"], w.down["c3"] = random.IntN(4) == 0, random.IntN(4) == 0
			if random.IntN(8) == 0 {
				w.leader, w.finished = w.names[random.IntN(3)], map[chore]outcome{}
			}
		}
	}
}

func TestTheLeaderGoesLastAndALoneNodeIsNotDrained(t *testing.T) {
	w := newWorld(t, "cw1", "c2", "c3")
	w.apply(update(newVersion, everywhere))
	if r := w.runUntil(saying("updating cw1")); states(r) != "Schedulable c2:Completed c3:Completed cw1:Sent" || w.closed["cw1"] {
		t.Fatal(states(r), w.closed)
	}
	w = newWorld(t, "c1", "c2")
	w.apply(update(newVersion, everywhere))
	if r := w.runUntil(saying("updating")); states(r) != "Schedulable c1:Pending c2:Sent" {
		t.Fatal(states(r))
	}
}

func TestConcurrentDrainsLeaveThePodsSomewhere(t *testing.T) {
	w := newWorld(t, "c1", "w1", "w2", "w3")
	w.apply(update(newVersion, "targets: {workers: {limits: {concurrent: 5}, discovery: {selector: {}}}}"))
	hosttest.WantText(t, states(w.runUntil(saying("draining w1"))), "w1:Sent w2:Sent w3:Pending")
	hosttest.WantText(t, states(w.runUntil(saying("draining w3"))), "w1:Completed w2:Completed w3:Sent")
}

func TestOnlyThoseThatGetTheExecutableAreBehind(t *testing.T) {
	w := newWorld(t, "c1", "w1", "w2")
	w.apply(images, update(newVersion, "targets: {workers: {discovery: {static: {nodes: [w1]}}}}"))
	offered, _ := version.Parse(newVersion)
	before := w.site().Behind(w.plan().Spec.Commands, offered)
	if w.runUntil(ended); !before || w.site().Behind(w.plan().Spec.Commands, offered) {
		t.Fatalf("behind is %t both before and after the plan", before)
	}
}

func TestTargetsAndCommandsAreFixedAtTheStart(t *testing.T) {
	w := newWorld(t, "c1", "w1", "w2", "w3", "ww1")
	w.reports["ww1"].Version = newVersion
	w.apply(update(newVersion, "targets: {workers: {discovery: {selector: {labels: 'rack in (1, 2)', fields: 'metadata.name!=w2'}}}}"))
	plan := w.round().plan
	plan.Generation, plan.Spec.Commands = 2, nil
	w.save(plan)
	w.names, w.reports["www1"] = append(w.names, "www1"), &order.Report{Version: oldVersion}
	r := w.runUntil(ended)
	if states(r) != "Completed w1:Completed ww1:Completed" || !slices.Contains(r.plan.Status.Notices, editedNotice) || w.reports["w1"].Version != newVersion {
		t.Fatal(states(r), r.plan.Status.Notices)
	}
}

func TestAFailureStopsTheRollout(t *testing.T) {
	fails := func(name string, command int) func(*world) {
		return func(w *world) {
			w.reports[name].Progress = order.Progress{Plan: "plan", Command: command, Phase: order.Failed, Message: "no"}
		}
	}
	for _, c := range []struct {
		when  string
		upset func(*world)
		want  string
	}{
		{"downloads", fails("w3", 0), "ApplyFailed c1:Pending w1:Pending w2:Pending w3:ApplyFailed"},
		{"updating c1", fails("c1", 0), "ApplyFailed c1:ApplyFailed w1:Pending w2:Pending w3:Pending"},
		{"updating w1, updating w2", fails("w1", 0), "ApplyFailed c1:Completed w1:ApplyFailed w2:Completed w3:Pending"},
		{"draining w1", func(w *world) { w.finished[chore{"w1", 0}] = outcome{err: errors.New("a budget")} }, "ApplyFailed c1:Completed w1:ApplyFailed w2:Pending w3:Pending"},
		{"updating c1", func(w *world) { w.names = w.names[:3] }, "IncompleteTargets c1:Completed w1:Pending w2:Pending w3:MissingNode"},
	} {
		w := newWorld(t, "c1", "w1", "w2", "w3")
		w.apply(update(newVersion, "targets: {controllers: "+all+", workers: {limits: {concurrent: 2}, discovery: {selector: {}}}}"))
		w.runUntil(saying(c.when))
		c.upset(w)
		if r := w.runUntil(ended); states(r) != c.want || len(r.orders()) > 0 || w.closed["w1"] || w.closed["w2"] || needsRound(r.plan) {
			t.Errorf("got %s with %v closed, want %s", states(r), w.closed, c.want)
		}
	}
}

func TestNothingBeginsWithoutABackupOrDuringAnotherTrial(t *testing.T) {
	w := newWorld(t, "c1", "c2")
	w.finished[chore{}] = outcome{err: errors.New("the disk is full")}
	w.apply(update(newVersion, "targets: {controllers: {discovery: {static: {nodes: [c1]}}}}"))
	w.runUntil(saying("the disk is full"))
	clear(w.finished)
	w.reports["c2"].Trying = newVersion
	hosttest.WantText(t, states(w.runUntil(saying("c2 to end its last update"))), "SchedulableWait c1:Pending")
}
