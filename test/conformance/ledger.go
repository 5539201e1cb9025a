package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
)

type outcome string

const (
	passed outcome = "passed"
	failed outcome = "failed"
	notRun outcome = "not run"
)

type result struct {
	Test    test    `json:"test"`
	Outcome outcome `json:"outcome"`
	Cause   string  `json:"cause,omitempty"`
	Seconds float64 `json:"seconds"`
	// Build is the digest of the executable, and Tries counts the runs with it.
	Build string `json:"build"`
	Tries int    `json:"tries"`
}

// ledger keeps a file for each test, so that copying joins the results of several machines.
type ledger struct{ dir, build string }

func openLedger(dir, executable string) (ledger, error) {
	content, err := os.ReadFile(executable)
	l := ledger{filepath.Join(dir, "results"), fmt.Sprintf("%.8x", sha256.Sum256(content))}
	if err != nil {
		return l, err
	}
	return l, os.MkdirAll(l.dir, 0o755)
}

func (l ledger) path(t test) string {
	return filepath.Join(l.dir, fmt.Sprintf("%.12x.json", sha256.Sum256([]byte(t))))
}

func (l ledger) result(t test) (r result) {
	if data, err := os.ReadFile(l.path(t)); err != nil || json.Unmarshal(data, &r) != nil {
		return result{Test: t, Outcome: notRun}
	}
	return r
}

func (l ledger) note(r result) error {
	r.Build, r.Tries = l.build, 1
	if before := l.result(r.Test); before.Build == l.build {
		r.Tries += before.Tries
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.WriteFile(l.path(r.Test), data, 0o644)
}

func (l ledger) notPassed(tests []test) []test {
	return slices.DeleteFunc(slices.Clone(tests), func(t test) bool { return l.result(t).Outcome == passed })
}

// report also names what weakens a pass: that it took another try, or was another build's.
func (l ledger) report(w io.Writer, all []test) {
	for _, group := range []string{conformance, networkPolicy} {
		counts, otherBuilds := map[outcome]int{}, 0
		for _, t := range all {
			if !t.has(group) {
				continue
			}
			r := l.result(t)
			counts[r.Outcome]++
			if r.Outcome == passed && r.Build != l.build {
				otherBuilds++
			}
			if cause, _, _ := strings.Cut(r.Cause, "\n"); r.Outcome != passed && r.Tries > 0 {
				fmt.Fprintf(w, "%s: %s\n    %.300s\n", r.Outcome, t, cause)
			} else if r.Tries > 1 {
				fmt.Fprintf(w, "passed at try %d: %s\n", r.Tries, t)
			}
		}
		fmt.Fprintf(w, "%s %d passed (%d of them with another build), %d failed, %d not run\n", group, counts[passed], otherBuilds, counts[failed], counts[notRun])
	}
}
