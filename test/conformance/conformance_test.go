package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

var sample = []test{"a [Conformance]", "b [Serial] [Conformance]", "c [Conformance]", "d [Feature:NetworkPolicy]"}

func TestShardsHaveEachTestOnce(t *testing.T) {
	var joined []test
	for _, shard := range []string{"1/3", "2/3", "3/3"} {
		chosen, err := choose(sample, regexp.MustCompile(""), shard)
		hosttest.Must(t, err)
		for _, b := range batches(chosen, 8) {
			if joined = append(joined, b.tests...); b.tests[0].has("[Serial]") && b.parallel != 1 {
				t.Errorf("%q runs beside others", b.tests)
			}
		}
	}
	if slices.Sort(joined); !slices.Equal(joined, sample) {
		t.Errorf("got %q", joined)
	}
	for _, shard := range []string{"0/3", "4/3", "1", "1/2x"} {
		_, err := choose(sample, regexp.MustCompile(""), shard)
		hosttest.WantError(t, err, "write it like 2/3")
	}
	_, err := choose(sample, regexp.MustCompile("none"), "1/1")
	hosttest.WantError(t, err, "no test")
}

func TestARunIsResumedAndHidesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), reportFile)
	spec := func(name test, state, message string) string {
		return fmt.Sprintf(`{"LeafNodeType": "It", "LeafNodeText": %q, "State": %q, "Failure": {"Message": %q}}`, name, state, message)
	}
	book := ledger{t.TempDir(), "old"}
	record := func(specs ...string) {
		hosttest.Write(t, path, `[{"SpecReports": [`+strings.Join(specs, ",")+`]}]`)
		results, err := readReport(path)
		hosttest.Must(t, err)
		for _, r := range results {
			hosttest.Must(t, book.note(r))
		}
	}
	record(spec(sample[0], "passed", ""), spec(sample[1], "interrupted", "by the user"))
	book.build = "new"
	record(spec(sample[0], "skipped", ""), spec(sample[1], "timedout", "too slow"), spec(sample[2], "failed", "no"), spec(sample[3], "skipped", "needs SCTP"))
	record(spec(sample[2], "passed", ""))
	if due := book.notPassed(sample); !slices.Equal(due, []test{sample[1], sample[3]}) {
		t.Errorf("%q are due", due)
	}
	var report strings.Builder
	book.report(&report, sample)
	hosttest.WantText(t, report.String(), "too slow", "passed at try 2: c", "[Conformance] 2 passed (1 of them with another build), 1 failed, 0 not run", "needs SCTP", "0 failed, 1 not run")
}
