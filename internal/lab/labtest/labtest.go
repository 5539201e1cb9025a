// Package labtest holds what tests that use a lab have in common.
package labtest

import (
	"os"
	"testing"
	"time"
)

// NeedRoot skips the test for other users. Under CI it fails instead, since nobody would see the skip.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() == 0 {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("this test needs root, and CI must not skip it")
	}
	t.Skip("this test needs root")
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits up to a minute for check to pass, and ends the test with its last error otherwise.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(time.Minute); ; <-tick.C {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after a minute: %v", err)
		}
	}
}
