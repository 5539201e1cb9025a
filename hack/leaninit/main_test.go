package main

import (
	"strings"
	"testing"
)

const listing = `
{"ImportPath": "os", "Standard": true}
{"ImportPath": "time/tzdata", "Standard": true}
{"ImportPath": "shared", "Imports": ["os"]}
{"ImportPath": "deep"}
{"ImportPath": "middle", "Imports": ["deep", "time/tzdata"]}
{"ImportPath": "one", "Imports": ["middle", "shared"]}
{"ImportPath": "two", "Imports": ["shared"]}
{"ImportPath": "below-common"}
{"ImportPath": "common", "Imports": ["below-common"]}
{"ImportPath": "` + onlyForCommands + `", "Imports": ["shared"]}
{"ImportPath": "cmd", "Imports": ["one", "two", "common", "` + onlyForCommands + `"]}`

func TestAProgramNeedsAllThatItImports(t *testing.T) {
	packages, err := read(strings.NewReader(listing))
	if err != nil {
		t.Fatal(err)
	}
	derived, err := derive(packages, map[string][]string{"first": {"one"}, "second": {"two"}})
	if err != nil {
		t.Fatal(err)
	}
	for program, want := range map[string]string{
		"first":  "os time/tzdata shared deep middle one below-common common",
		"second": "os time/tzdata shared two below-common common",
	} {
		needs, _ := derived.Of(program)
		var got []string
		for _, p := range packages {
			if needed, _ := needs.Has(p.ImportPath); needed {
				got = append(got, p.ImportPath)
			}
		}
		if needed, _ := needs.Has("main"); !needed || strings.Join(got, " ") != want {
			t.Errorf("%s needs %q, and main: %t", program, got, needed)
		}
	}
	if _, err := derive(packages, map[string][]string{"first": {"moved"}}); err == nil || !strings.Contains(err.Error(), "does not import moved") {
		t.Errorf("an entry that is gone gave %v", err)
	}
}
