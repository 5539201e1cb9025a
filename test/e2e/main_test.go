// Package e2e runs the built executable in lab hosts. Use `make e2e`, which sets
// ATOLL_BINARY and ATOLL_IMAGES and runs it as root.
package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/labtest"
)

func TestMain(m *testing.M) {
	lab.RunInternal()
	runtimelog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// setting returns one of the variables that `make e2e` sets. Without it the test is skipped, or under CI fails.
func setting(t testing.TB, name string) string {
	t.Helper()
	labtest.NeedRoot(t)
	value := os.Getenv(name)
	if value == "" && os.Getenv("CI") == "true" {
		t.Fatalf("%s is not set; run `make e2e`", name)
	} else if value == "" {
		t.Skipf("%s is not set; run `make e2e`", name)
	}
	return value
}

func must(t testing.TB, err error) {
	t.Helper()
	labtest.Must(t, err)
}

// patience bounds every wait. It is generous, as two cores carry whole clusters.
const patience = 2 * time.Minute

// eventually waits for check to pass, and ends the test with its last error otherwise.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	within(t, patience, check)
}

func within(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	poll(t, limit, 200*time.Millisecond, check)
}

func poll(t testing.TB, limit, interval time.Duration, check func() error) {
	t.Helper()
	if err := lastError(limit, interval, check); err != nil {
		t.Fatalf("after %s: %v", limit, err)
	}
}

func lastError(limit, interval time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(interval) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// containing fails unless text has all the parts.
func containing(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// unless returns an error unless a condition holds.
func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func wrap(what string, err error) error { return unless(err == nil, "%s: %w", what, err) }
