package e2e

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/lab"
)

// site is a lab that lives as long as its test.
type site struct{ *lab.Lab }

func newSite(t testing.TB) site {
	t.Helper()
	return newSiteOf(t, lab.Spec{})
}

func newSiteOf(t testing.TB, spec lab.Spec) site {
	t.Helper()
	spec.Name, spec.Executable, spec.Ephemeral = labName(), cmp.Or(spec.Executable, setting(t, "ATOLL_BINARY")), true
	l, err := lab.Create(t.Context(), spec)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			keepLogs(t, l)
		}
		must(t, l.Down())
	})
	return site{l}
}

func labName() string { return "e2e-" + strings.ToLower(rand.Text()[:6]) }

// keepLogs prints each daemon's last warnings, and saves the whole logs beside the images.
func keepLogs(t testing.TB, l *lab.Lab) {
	for _, h := range l.Hosts() {
		log, _ := daemonLog(h)
		lines := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool {
			return line == "" || strings.Contains(line, "level=INFO")
		})
		saved := filepath.Join(filepath.Dir(os.Getenv("ATOLL_IMAGES")), fmt.Sprintf("%s-%s.log", strings.ReplaceAll(t.Name(), "/", "-"), h.Name()))
		t.Logf("the log of %s is in %s (%v); its last warnings:\n%s", h.Name(), saved, os.WriteFile(saved, log, 0o644),
			strings.Join(lines[max(0, len(lines)-8):], "\n"))
	}
}
