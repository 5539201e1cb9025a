package swap

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func newHost(t *testing.T) (e Executable, staged string) {
	e = Executable(filepath.Join(t.TempDir(), "k0s"))
	hosttest.Write(t, string(e), "old")
	hosttest.Write(t, e.Beside("next"), "newer")
	return e, e.Beside("next")
}

func content(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func TestAHostThatDiesAtAnyStepHasOneVersionOrTheOther(t *testing.T) {
	defer func(own func() error) { beforeStep = own }(beforeStep)
	for verdict, end := range map[Verdict]func(Executable) error{
		Committed: func(e Executable) error { return e.Commit("a") },
		Rejected:  func(e Executable) error { return e.Reject("a", "it is sick") },
	} {
		seen := map[Verdict]bool{}
		for steps, err := 0, errors.New("not begun"); err != nil; steps++ {
			e, staged := newHost(t)
			left := steps
			beforeStep = func() error {
				if left--; left < 0 {
					return errors.New("the power is gone")
				}
				return nil
			}
			if err = e.Propose(staged, Proposal{ID: "a"}); err == nil {
				err = end(e)
			}
			r, recoverErr := e.Recover()
			hosttest.Must(t, recoverErr)
			got := [3]string{content(string(e)), content(e.Candidate()), content(e.Previous())}
			want := map[Verdict][3]string{"": {"old"}, Rejected: {"old"}, Pending: {"old", "newer", got[2]}, Committed: {"newer", "", "old"}}[r.Verdict]
			if seen[r.Verdict] = true; got != want || e.Last().Verdict != r.Verdict || e.Unsettled() != (r.Verdict == Pending) || err == nil && r.Verdict != verdict {
				t.Fatalf("on the way to %s, after %d steps: %q with the files %q", verdict, steps, r.Verdict, got)
			}
		}
		if len(seen) != 3 {
			t.Errorf("on the way to %s, the verdicts were %v", verdict, seen)
		}
	}
}

func TestWhatChangesMeanwhileEndsATrial(t *testing.T) {
	for reason, file := range map[string]func(Executable) string{
		"damaged":            Executable.Candidate,
		"replaced meanwhile": func(e Executable) string { return string(e) },
	} {
		e, staged := newHost(t)
		hosttest.Must(t, e.Propose(staged, Proposal{ID: "a"}))
		hosttest.Write(t, file(e), "by hand")
		r, err := e.Recover()
		hosttest.Must(t, err)
		if hosttest.WantError(t, r.Failure(), reason); e.Unsettled() || content(string(e)) == "newer" {
			t.Errorf("%s: the trial goes on", reason)
		}
	}
}

func TestOnlyTheLastProposalIsCommitted(t *testing.T) {
	e, staged := newHost(t)
	hosttest.Must(t, e.Propose(staged, Proposal{ID: "a"}))
	hosttest.Write(t, staged, "untried")
	hosttest.Must(t, e.Propose(staged, Proposal{ID: "b"}))
	first := e.Commit("a")
	hosttest.Must(t, e.Withdraw())
	if second := e.Commit("b"); !errors.Is(first, ErrSuperseded) || !errors.Is(second, ErrSuperseded) || content(string(e)) != "old" || e.Unsettled() {
		t.Fatalf("got %v and %v, and the executable is %q", first, second, content(string(e)))
	}
}

func TestLinksAreFollowedOnlyWithinTheDirectory(t *testing.T) {
	dir := t.TempDir()
	hosttest.Touch(t, dir, "k0s")
	for name, target := range map[string]string{"atoll": "k0s", "full": dir + "/atoll", "away": "/bin/sh", "loop": "loop"} {
		hosttest.Must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	for name, want := range map[string]string{"k0s": "k0s", "atoll": "k0s", "full": "k0s", "away": "away", "loop": "loop"} {
		if got := At(filepath.Join(dir, name)); string(got) != filepath.Join(dir, want) {
			t.Errorf("%s leads to %s", name, got)
		}
	}
}
