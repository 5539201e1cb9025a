package rollout

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"atoll.dev/atoll/internal/clusterfile"
)

// Size writes a number of bytes for people.
func Size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	case bytes >= 1<<10:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%d B", bytes)
}

func executableChange(h *HostFacts) Change {
	e := h.Executable
	change := Change{Summary: fmt.Sprintf("upload %s (%s)", h.K0sInstallPath, Size(e.Content.Size()))}
	if e.Installed.Exists {
		change.Lines = append(change.Lines, fmt.Sprintf("- %s, sha256 %.12s", cmp.Or(h.Installed.Version, "another program"), e.Installed.Digest))
	}
	change.Lines = append(change.Lines, fmt.Sprintf("+ %s, sha256 %.12s", e.Version, e.Content.Digest()))
	return change
}

func fileChange(f File) Change {
	switch {
	case !f.Found.Exists:
		return Change{Summary: fmt.Sprintf("upload %s (%s)", f.Path, Size(f.Content.Size()))}
	case f.Found.Digest != f.Content.Digest():
		return Change{Summary: fmt.Sprintf("replace %s (%s)", f.Path, Size(f.Content.Size()))}
	}
	return Change{Summary: "set the mode and owner of " + f.Path, Lines: []string{
		fmt.Sprintf("- %04o %s:%s", uint32(f.Found.Mode), f.Found.User, f.Found.Group),
		fmt.Sprintf("+ %04o %s:%s", uint32(f.Mode), cmp.Or(f.User, f.Found.User), cmp.Or(f.Group, f.Found.Group)),
	}}
}

// setupChanges compares the service and the config with what they should be.
func setupChanges(have Installation, want Setup, configPath string) []Change {
	var changes []Change
	if !bytes.Equal(have.Setup.Config, want.Config) {
		lines := diffLines(splitLines(clusterfile.RedactConfig(have.Setup.Config)), splitLines(clusterfile.RedactConfig(want.Config)), 2)
		changes = append(changes, Change{Summary: "write " + configPath, Lines: orHidden(lines)})
	}
	if !have.Service {
		return append(changes, Change{Summary: "install the service", Lines: diffLines(nil, serviceLines(want, nil), 0)})
	}
	was := have.Setup
	if was.Executable != want.Executable || !slices.Equal(was.Args, want.Args) || !slices.Equal(was.Environment, want.Environment) {
		lines := diffLines(serviceLines(was, nil), serviceLines(want, was.Environment), 0)
		changes = append(changes, Change{Summary: "change the service", Lines: orHidden(lines)})
	} else if !have.Enabled {
		changes = append(changes, Change{Summary: "make the service start at boot"})
	}
	return changes
}

func orHidden(lines []string) []string {
	if len(lines) == 0 {
		return []string{"  (only a secret or the form differs)"}
	}
	return lines
}

// serviceLines hides the values of variables, which are often secrets, and says which of them differ from former.
func serviceLines(s Setup, former []string) []string {
	if len(s.Args) == 0 {
		return []string{s.Executable}
	}
	lines := append([]string{s.Executable + " " + s.Args[0]}, s.Args[1:]...)
	for _, variable := range s.Environment {
		name, _, _ := strings.Cut(variable, "=")
		hadName := slices.ContainsFunc(former, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if hadName && !slices.Contains(former, variable) {
			lines = append(lines, name+"=(another value)")
		} else {
			lines = append(lines, name+"=(hidden)")
		}
	}
	return lines
}

func splitLines(text []byte) []string {
	if len(text) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
}

// diffLines returns the lines that differ, with some lines of context around them.
func diffLines(from, to []string, context int) []string {
	if slices.Equal(from, to) {
		return nil
	}
	var lines []string
	add := func(mark string, some []string) {
		for _, line := range some {
			lines = append(lines, mark+" "+line)
		}
	}
	// The library takes a context of 0 as it is, and only a negative one for its default.
	for _, group := range difflib.NewMatcher(from, to).GetGroupedOpCodes(context) {
		for _, op := range group {
			if op.Tag == 'e' {
				add(" ", from[op.I1:op.I2])
				continue
			}
			add("-", from[op.I1:op.I2])
			add("+", to[op.J1:op.J2])
		}
	}
	return lines
}
