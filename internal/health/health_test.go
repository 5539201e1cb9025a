package health

import (
	"errors"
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
