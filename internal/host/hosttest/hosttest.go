// Package hosttest gives tests files to work on, and a throwaway host that they may change freely.
package hosttest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Must ends the test if err is not nil.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails the test unless err mentions every one of parts.
func WantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	WantText(t, err.Error(), parts...)
}

// WantText fails the test unless text holds every one of parts.
func WantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Write makes a file and its directory.
func Write(t *testing.T, path, content string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o644))
}

// Sparse returns a file of zeros that takes no space.
func Sparse(t *testing.T, size int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "large")
	Write(t, path, "")
	Must(t, os.Truncate(path, size))
	return path
}

// Touch makes empty files below dir, and directories for the names that end in a slash.
func Touch(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		if strings.HasSuffix(name, "/") {
			Must(t, os.MkdirAll(filepath.Join(dir, name), 0o755))
		} else {
			Write(t, filepath.Join(dir, name), "")
		}
	}
}

// Shell runs script, which stops at its first failing command, and returns what it printed.
func Shell(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, out)
	}
	return string(out)
}

// Unavailable skips a test that this machine cannot run. Under CI it fails instead.
func Unavailable(t *testing.T, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}
