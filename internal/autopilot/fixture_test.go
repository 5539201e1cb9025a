package autopilot

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/hosttest"
)

const (
	oldVersion, newVersion = "v1.37.2+atoll.1", "v1.37.2+atoll.2"

	files      = "platforms: {linux-amd64: {url: 'http://192.0.2.1/a'}}"
	all        = "{discovery: {selector: {}}}"
	everywhere = "targets: {controllers: " + all + ", workers: " + all + "}"
	images     = "{airgapupdate: {version: v1, " + files + ", workers: " + all + "}}"
)

func update(version string, fields ...string) string {
	return fmt.Sprintf("{k0supdate: {version: '%s', %s, %s}}", version, files, strings.Join(fields, ", "))
}

// world stands in for the API and the hosts. A name with c is a controller, and one with w runs pods.
type world struct {
	t        *testing.T
	names    []string
	reports  map[string]*order.Report
	closed   map[string]bool
	down     map[string]bool
	removed  []string
	leader   string
	finished map[chore]outcome
	// stored is the plan, which is all that passes from one round to the next.
	stored []byte
}

func newWorld(t *testing.T, names ...string) *world {
	w := &world{t: t, names: names, leader: names[0], reports: map[string]*order.Report{}, closed: map[string]bool{}, down: map[string]bool{}, finished: map[chore]outcome{}}
	for _, name := range names {
		w.reports[name] = &order.Report{Version: oldVersion, Platform: "linux-amd64"}
	}
	return w
}

func (w *world) apply(commands ...string) {
	plan := v1beta2.Plan{ObjectMeta: metav1.ObjectMeta{UID: "plan"}}
	hosttest.Must(w.t, yaml.UnmarshalStrict([]byte("commands: ["+strings.Join(commands, ", ")+"]"), &plan.Spec))
	w.save(&plan)
}

func (w *world) save(plan *v1beta2.Plan) { w.stored, _ = json.Marshal(plan) }

func (w *world) plan() (plan *v1beta2.Plan) {
	hosttest.Must(w.t, json.Unmarshal(w.stored, &plan))
	return plan
}

func (w *world) site() Site {
	var records identity.Records
	var controlNodes []*v1beta2.ControlNode
	var nodes []corev1.Node
	for _, name := range w.names {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"rack": name[len(name)-1:]}, Annotations: map[string]string{order.ReportAnnotation: w.reports[name].Encode()}}
		if strings.Contains(name, "c") {
			records.Controllers, records.Pins = append(records.Controllers, identity.Controller{Name: name}), append(records.Pins, identity.Pin{Name: name, Controller: name})
			controlNodes = append(controlNodes, &v1beta2.ControlNode{ObjectMeta: meta})
			// What the node on a controller writes counts for nothing.
			meta.Annotations = map[string]string{order.ReportAnnotation: order.Report{Version: "forged"}.Encode()}
		}
		if w.closed[name] {
			meta.Annotations[closedAnnotation] = "true"
		}
		if strings.Contains(name, "w") {
			ready := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
			nodes = append(nodes, corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{Unschedulable: w.closed[name]}, Status: corev1.NodeStatus{Conditions: ready}})
		}
	}
	return newSite(records, controlNodes, nodes)
}

// round is the leader's, with its cordons.
func (w *world) round() *round {
	r := &round{plan: w.plan(), site: w.site(), leader: w.leader, finished: w.finished, serves: func(c Member) error {
		if w.down[c.Name] {
			return errors.New("it is down")
		}
		return nil
	}}
	if r.plan.Status.Started == nil {
		hosttest.Must(w.t, start(r.plan, r.site, func(int) ([]string, error) { return w.removed, nil }))
	}
	r.advance()
	w.save(r.plan)
	for _, name := range w.names {
		w.closed[name] = r.keepsClosed(name) && (w.closed[name] || slices.ContainsFunc(r.chores, func(c chore) bool { return c.node == name }))
	}
	return r
}

// obey has a host take one step of its order.
func (w *world) obey(name string, o order.Order) {
	report := w.reports[name]
	was := report.Progress
	if len(o.Tasks) == 0 {
		report.Progress = order.Progress{}
		return
	}
	task := o.Tasks[0]
	report.Progress = order.Progress{Plan: o.Plan, Command: task.Command, Phase: order.Fetched}
	switch begun := was.Command == task.Command && (was.Phase == order.Working || was.Phase == order.Done); {
	case was.Phase == order.Failed:
		report.Progress = was
	case was.Phase == "":
		report.Phase = order.Fetching
	case o.Go && !begun:
		report.Phase = order.Working
	case o.Go:
		if report.Phase = order.Done; task.Version != "" {
			report.Version = task.Version
		}
	}
}

// runUntil lets all hosts and chores get on, until a round is as wanted.
func (w *world) runUntil(wanted func(*round) bool) *round {
	w.t.Helper()
	for range 200 {
		r := w.round()
		if wanted(r) {
			return r
		}
		for _, m := range r.site.Hosts() {
			w.obey(m.Name, r.orders()[m.Host])
		}
		for _, c := range r.chores {
			if _, decided := w.finished[c]; !decided {
				w.finished[c] = outcome{result: "/backup"}
			}
		}
	}
	w.t.Fatalf("the plan stays at %s", w.stored)
	return nil
}

func saying(part string) func(*round) bool {
	return func(r *round) bool { return strings.Contains(r.plan.Status.Description, part) }
}

func ended(r *round) bool { return !r.active() }

// states sums each command up, such as "Completed c1:SignalCompleted".
func states(r *round) string {
	var parts []string
	for _, c := range r.plan.Status.Commands {
		parts = append(parts, string(c.State))
		for _, h := range slices.Concat(c.Hosts().Controllers, c.Hosts().Workers) {
			parts = append(parts, h.Name+":"+strings.TrimPrefix(string(h.State), "Signal"))
		}
	}
	return strings.Join(parts, " ")
}
