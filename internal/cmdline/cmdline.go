// Package cmdline builds the argument lists of upstream programs. No shell is ever involved.
package cmdline

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Flags maps flag names, without dashes, to values.
type Flags map[string]string

// Args renders the flags in order. extra overrides them, and raw follows as it is.
func (f Flags) Args(extra map[string]string, raw ...string) []string {
	merged := maps.Clone(f)
	maps.Copy(merged, extra)
	for _, name := range cumulative {
		if ours, theirs := f[name], extra[name]; ours != "" {
			merged[name] = strings.TrimPrefix(theirs+","+ours, ",")
		}
	}
	var args []string
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		args = append(args, "--"+name+"="+merged[name])
	}
	return append(args, raw...)
}

const featureGates = "feature-gates"

// These lists add up, where every other flag is replaced. Whoever
// enables an admission plugin does not mean to lose NodeRestriction.
var cumulative = []string{featureGates, "enable-admission-plugins"}

// SetFeatureGates adds the flag, unless there are no gates.
func (f Flags) SetFeatureGates(gates map[string]bool) {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(gates)) {
		list = append(list, fmt.Sprintf("%s=%t", name, gates[name]))
	}
	if len(list) > 0 {
		f[featureGates] = strings.Join(list, ",")
	}
}

// Value returns what the last use of a flag in args sets it to, as --name=value or --name value.
func Value(args []string, name string) (value string, found bool) {
	for i, arg := range args {
		if v, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value, found = v, true
		} else if arg == "--"+name && i+1 < len(args) {
			value, found = args[i+1], true
		}
	}
	return value, found
}

// Split cuts one string of flags at white space. Quotes keep a value together; nothing is expanded.
func Split(text string) ([]string, error) {
	var args []string
	var word strings.Builder
	var quote rune
	inWord := false
	for _, r := range text + " " {
		switch {
		case r == quote && quote != 0:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote, inWord = r, true
		case !unicode.IsSpace(r):
			word.WriteRune(r)
			inWord = true
		case inWord:
			args = append(args, word.String())
			word.Reset()
			inWord = false
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c is never closed; add the closing quote", quote)
	}
	return args, nil
}
