// Package health collects what is wrong on a node, as data that `atoll status` prints.
package health

import (
	"cmp"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"time"
)

// historyLength bounds the probes and events kept for each component.
const historyLength = 10

// Problem says in plain words what is unhealthy and why.
type Problem struct {
	Component string
	Message   string
	Since     time.Time
}

// Probe is one verdict on a component. Error is empty when it was healthy.
type Probe struct {
	Component string    `json:"component"`
	At        time.Time `json:"at"`
	Error     string    `json:"error"`
}

// Event is something that happened to a component, such as a restart.
type Event struct {
	At      time.Time `json:"at"`
	Message string    `json:"message"`
}

// History is the recent past of all components, oldest first.
type History struct {
	Probes map[string][]Probe `json:"healthProbes"`
	Events map[string][]Event `json:"events"`
}

// ErrStarting is the state of a component that has given no verdict yet.
var ErrStarting = errors.New("is starting")

type warning struct{ error }

func (w warning) Unwrap() error { return w.error }

// Warning marks a verdict about a risk: the node works, but its operator should act. It keeps nil as it is.
func Warning(err error) error {
	if err == nil {
		return nil
	}
	return warning{err}
}

// IsWarning reports whether err as a whole was marked by Warning.
func IsWarning(err error) bool {
	_, ok := err.(warning) //nolint:errorlint // A failure that is joined with a warning is still a failure.
	return ok
}

type component struct {
	needs    []string
	problem  *Problem
	warning  *Problem
	restarts int
	probes   []Probe
	events   []Event
}

// Tracker holds the current verdict on each component. It is safe for concurrent use.
type Tracker struct {
	log        *slog.Logger
	mu         sync.Mutex
	components map[string]*component
}

// NewTracker returns a tracker that logs each change of verdict once.
func NewTracker(log *slog.Logger) *Tracker {
	return &Tracker{log: log, components: map[string]*component{}}
}

func (t *Tracker) get(name string) *component {
	if t.components[name] == nil {
		t.components[name] = &component{}
	}
	return t.components[name]
}

// Expect announces a component that is starting. While any that it needs has a
// problem, its own is taken for a symptom and left out of Problems.
func (t *Tracker) Expect(name string, needs ...string) {
	t.mu.Lock()
	t.get(name).needs = needs
	t.mu.Unlock()
	t.Report(name, ErrStarting)
}

// Report records a verdict: nil for healthy.
func (t *Tracker) Report(name string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, probe := t.get(name), Probe{Component: name, At: time.Now()}
	if IsWarning(err) {
		t.warn(c, Problem{Component: name, Message: err.Error(), Since: probe.At})
		err = nil
	} else if c.warning = nil; err != nil {
		probe.Error = err.Error()
	}
	c.probes = last(append(c.probes, probe), historyLength)

	switch {
	case err == nil && c.problem != nil:
		c.problem = nil
		t.log.Info("healthy", "component", name)
	case err == nil:
	case c.problem == nil:
		c.problem = &Problem{Component: name, Since: probe.At}
		fallthrough
	case c.problem.Message != probe.Error:
		c.problem.Message = probe.Error
		if !errors.Is(err, ErrStarting) {
			t.log.Warn(probe.Error, "component", name)
		}
	}
}

var figures = regexp.MustCompile(`\d[\w.]*`)

// warn logs a warning again when its words change, but not for each new figure in it.
func (t *Tracker) warn(c *component, next Problem) {
	if c.warning == nil || figures.ReplaceAllString(c.warning.Message, "") != figures.ReplaceAllString(next.Message, "") {
		t.log.Warn(next.Message, "component", next.Component)
	}
	if c.warning == nil {
		c.warning = &next
	}
	c.warning.Message = next.Message
}

// Restarted records that a component's process has ended, and why.
func (t *Tracker) Restarted(name, message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.get(name)
	c.restarts++
	c.events = last(append(c.events, Event{At: time.Now(), Message: message}), historyLength)
}

// Forget drops a component that no longer runs here.
func (t *Tracker) Forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.components, name)
}

// Problems returns the causes, without their symptoms, sorted by component.
func (t *Tracker) Problems() []Problem {
	t.mu.Lock()
	defer t.mu.Unlock()
	problems := []Problem{}
	for _, c := range t.components {
		if c.problem != nil && !slices.ContainsFunc(c.needs, t.unhealthy) {
			problems = append(problems, *c.problem)
		}
	}
	return sorted(problems)
}

// Warnings returns the risks, sorted by component.
func (t *Tracker) Warnings() []Problem {
	t.mu.Lock()
	defer t.mu.Unlock()
	warnings := []Problem{}
	for _, c := range t.components {
		if c.warning != nil {
			warnings = append(warnings, *c.warning)
		}
	}
	return sorted(warnings)
}

func sorted(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Component, b.Component) })
	return problems
}

// State is a component in numbers.
type State struct {
	Component      string
	Healthy, Warns bool
	Restarts       int
}

// States returns that of each component, also of those whose problem is only a symptom.
func (t *Tracker) States() []State {
	t.mu.Lock()
	defer t.mu.Unlock()
	var states []State
	for name, c := range t.components {
		states = append(states, State{Component: name, Healthy: c.problem == nil, Warns: c.warning != nil, Restarts: c.restarts})
	}
	return states
}

func (t *Tracker) unhealthy(name string) bool {
	c := t.components[name]
	return c != nil && c.problem != nil
}

// History returns at most limit probes and events for each component.
func (t *Tracker) History(limit int) History {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := History{Probes: map[string][]Probe{}, Events: map[string][]Event{}}
	for name, c := range t.components {
		h.Probes[name] = slices.Clone(last(c.probes, limit))
		if len(c.events) > 0 {
			h.Events[name] = slices.Clone(last(c.events, limit))
		}
	}
	return h
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-max(0, n)):] }
