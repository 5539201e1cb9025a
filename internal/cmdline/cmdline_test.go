package cmdline

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestArgs(t *testing.T) {
	for _, tt := range []struct {
		name        string
		ours, extra Flags
		raw         []string
		want        string
	}{
		{"sorted, with raw ones last", Flags{"b": "2", "a": ""}, nil, []string{"--a", "x"}, "--a= --b=2 --a x"},
		{"extra replaces", Flags{"a": "1"}, Flags{"a": "2", "b": "3"}, nil, "--a=2 --b=3"},
		{"lists add up", Flags{featureGates: "A=true"}, Flags{featureGates: "B=true"}, nil, "--feature-gates=B=true,A=true"},
		{"an empty list takes nothing away", Flags{"enable-admission-plugins": "A"}, Flags{"enable-admission-plugins": ""}, nil, "--enable-admission-plugins=A"},
		{"only their list", Flags{}, Flags{featureGates: "B=true"}, nil, "--feature-gates=B=true"},
	} {
		before := maps.Clone(tt.ours)
		if got := tt.ours.Args(tt.extra, tt.raw...); !slices.Equal(got, strings.Fields(tt.want)) || !maps.Equal(tt.ours, before) {
			t.Errorf("%s: %q, and the flags are now %v", tt.name, got, tt.ours)
		}
	}
}

func TestSetFeatureGates(t *testing.T) {
	flags := Flags{}
	if flags.SetFeatureGates(nil); len(flags) > 0 {
		t.Errorf("no gates gave %v", flags)
	}
	if flags.SetFeatureGates(map[string]bool{"B": false, "A": true}); flags["feature-gates"] != "A=true,B=false" {
		t.Errorf("got %v", flags)
	}
}

func TestValue(t *testing.T) {
	for _, tt := range []struct {
		args, want string
		found      bool
	}{
		{"--port=1 --port 2", "2", true},
		{"--port 1 --port=a=b", "a=b", true},
		{"--port=", "", true},
		{"--ports=1 --healthz-port=2", "", false},
		{"--port", "", false},
	} {
		if got, found := Value(strings.Fields(tt.args), "port"); got != tt.want || found != tt.found {
			t.Errorf("%s: %q, %t", tt.args, got, found)
		}
	}
}

func TestSplit(t *testing.T) {
	for text, want := range map[string][]string{
		"":                       nil,
		" --a=1\t\n--b  2 ":      {"--a=1", "--b", "2"},
		`--a="x y" '--b=é "z"'`:  {"--a=x y", `--b=é "z"`},
		`--a ""`:                 {"--a", ""},
		`--a=$HOME;* --b=x<1\Gi`: {"--a=$HOME;*", `--b=x<1\Gi`},
	} {
		if got, err := Split(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %v", text, got, err)
		}
	}
	if got, err := Split(`--a="x`); err == nil {
		t.Errorf("an open quote gave %q", got)
	}
}
