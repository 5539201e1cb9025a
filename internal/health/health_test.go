package health

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestCauseHidesItsSymptoms(t *testing.T) {
	tracker := NewTracker(slog.New(slog.DiscardHandler))
	want := func(components ...string) {
		t.Helper()
		var got []string
		for _, problem := range tracker.Problems() {
			got = append(got, problem.Component)
		}
		if !slices.Equal(got, components) {
			t.Errorf("problems with %q, want %q", got, components)
		}
	}
	tracker.Expect("scheduler", "api")
	tracker.Expect("api", "etcd", "never-started")
	tracker.Expect("etcd")
	tracker.Expect("containerd")
	want("containerd", "etcd")
	tracker.Report("etcd", nil)
	want("api", "containerd")
	tracker.Forget("api")
	want("containerd", "scheduler")
}

func TestEachChangeOfVerdictIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	tracker := NewTracker(slog.New(slog.NewTextHandler(&log, nil)))
	tracker.Expect("etcd")
	since := tracker.Problems()[0].Since
	for _, message := range []string{"slow", "slow", "full"} {
		tracker.Report("etcd", errors.New(message))
	}
	if problem := tracker.Problems()[0]; problem.Message != "full" || !problem.Since.Equal(since) {
		t.Errorf("got %+v, want the latest message and the first time", problem)
	}
	tracker.Report("etcd", nil)
	tracker.Report("etcd", nil)
	for message, want := range map[string]int{"starting": 0, "slow": 1, "full": 1, "healthy": 1} {
		if got := strings.Count(log.String(), message); got != want {
			t.Errorf("%q was logged %d times, want %d", message, got, want)
		}
	}
}

func TestHistoryKeepsTheLatest(t *testing.T) {
	tracker := NewTracker(slog.New(slog.DiscardHandler))
	for i := range 25 {
		tracker.Report("etcd", errors.New(strconv.Itoa(i)))
		tracker.Restarted("etcd", strconv.Itoa(i))
	}
	for limit, want := range map[int]int{-1: 0, 0: 0, 2: 2, 99: historyLength} {
		history := tracker.History(limit)
		probes, events := history.Probes["etcd"], history.Events["etcd"]
		if len(probes) != want || len(events) != want || want > 0 && (probes[want-1].Error != "24" || events[want-1].Message != "24") {
			t.Errorf("limit %d: %+v", limit, history)
		}
	}
}

func TestAWarningIsNoProblemAndHidesNone(t *testing.T) {
	risk, failure := Warning(errors.New("nearly full")), errors.New("full")
	for name, tt := range map[string]struct {
		verdicts []error
		want     string
	}{
		"a risk":                {[]error{risk}, "problems [etcd], warnings [disk]"},
		"a risk after a fault":  {[]error{failure, risk}, "problems [etcd], warnings [disk]"},
		"a risk that has ended": {[]error{risk, Warning(nil)}, "problems [etcd], warnings []"},
		"a risk that came true": {[]error{risk, failure}, "problems [disk], warnings []"},
		"both in one verdict":   {[]error{errors.Join(risk, failure)}, "problems [disk], warnings []"},
	} {
		tracker := NewTracker(slog.New(slog.DiscardHandler))
		tracker.Expect("disk")
		tracker.Expect("etcd", "disk")
		for _, verdict := range tt.verdicts {
			tracker.Report("disk", verdict)
		}
		components := func(problems []Problem) (names []string) {
			for _, problem := range problems {
				names = append(names, problem.Component)
			}
			return names
		}
		if got := fmt.Sprintf("problems %s, warnings %s", components(tracker.Problems()), components(tracker.Warnings())); got != tt.want {
			t.Errorf("%s: %s, want %s", name, got, tt.want)
		}
	}
}

func TestAWarningWhoseFiguresChangeIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	tracker := NewTracker(slog.New(slog.NewTextHandler(&log, nil)))
	tracker.Report("ca", Warning(errors.New("expires in 30 days")))
	since := tracker.Warnings()[0].Since
	tracker.Report("ca", Warning(errors.New("expires in 29 days")))
	if got := tracker.Warnings()[0]; got.Message != "expires in 29 days" || !got.Since.Equal(since) || strings.Count(log.String(), "expires") != 1 {
		t.Errorf("got %+v, and the log:\n%s", got, &log)
	}
}

func TestStatesShowSymptomsAndCountEveryRestart(t *testing.T) {
	tracker := NewTracker(slog.New(slog.DiscardHandler))
	tracker.Expect("etcd")
	tracker.Expect("api", "etcd")
	tracker.Report("backup", Warning(errors.New("no copy")))
	for range historyLength + 1 {
		tracker.Restarted("etcd", "killed")
	}
	for _, want := range []State{{Component: "api"}, {Component: "backup", Healthy: true, Warns: true}, {Component: "etcd", Restarts: historyLength + 1}} {
		if !slices.Contains(tracker.States(), want) {
			t.Errorf("%+v is missing from %+v", want, tracker.States())
		}
	}
}

func TestAWarningWithAnotherCauseIsLogged(t *testing.T) {
	var log strings.Builder
	tracker := NewTracker(slog.New(slog.NewTextHandler(&log, nil)))
	for _, message := range []string{"only 1.5 GiB left after 59s", "only 1.25 GiB left after 1m0s", "it is read-only", "it is read-only"} {
		tracker.Report("disk", Warning(errors.New(message)))
	}
	if lines := strings.Split(strings.TrimSpace(log.String()), "\n"); len(lines) != 2 || !strings.Contains(lines[1], "read-only") {
		t.Errorf("the log has %q", lines)
	}
}
