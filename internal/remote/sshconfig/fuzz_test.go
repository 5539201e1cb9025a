package sshconfig

import (
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

// FuzzWords stops short of whole files, in which Match exec would run what the fuzzer writes.
func FuzzWords(f *testing.F) {
	for _, seed := range []string{`a "b c" 'd\'' e\ f # g`, `"`, `*.test !a? \`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		words, _ := splitWords(line)
		var quoted []string
		for _, word := range words {
			quoted = append(quoted, `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word)+`"`)
		}
		if again, closed := splitWords(strings.Join(quoted, " ")); !closed || !slices.Equal(again, words) {
			t.Errorf("%q became %q", words, again)
		}
		if MatchList(append(words, "!*"), line) {
			t.Errorf("%q matches past a negation", line)
		}
	})
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	_, err := Resolve(t.Context(), []File{{Path: "/dev/zero"}}, Query{Host: "a"})
	hosttest.WantError(t, err, "larger than 16 MiB")
}
