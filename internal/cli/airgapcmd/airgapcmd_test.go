package airgapcmd

import (
	"context"
	"os"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

const plain = "--insecure-registries=plain-http"

type result struct {
	stdout, stderr string
	err            error
}

func runIn(ctx context.Context, stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	cmd := New()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	cmd.SetArgs(args)
	err := cmd.ExecuteContext(ctx)
	return result{stdout.String(), stderr.String(), err}
}

// isolate starts in an empty directory, and away from this machine's config and logins.
func isolate(t *testing.T) {
	t.Chdir(t.TempDir())
	hostConfig = t.TempDir() + "/k0s.yaml"
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "REGISTRY_AUTH_FILE"} {
		t.Setenv(name, t.TempDir())
	}
}

func succeeds(t *testing.T, args ...string) result {
	t.Helper()
	r := runIn(t.Context(), "", args...)
	if r.err != nil {
		t.Fatalf("%s: %v\n%s", args, r.err, r.stderr)
	}
	return r
}

func fails(t *testing.T, args []string, parts ...string) string {
	t.Helper()
	r := runIn(t.Context(), "", args...)
	if r.err == nil {
		t.Fatalf("%s succeeded:\n%s%s", args, r.stderr, r.stdout)
	}
	has(t, r.err.Error(), parts...)
	return r.err.Error()
}

func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.3000s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%.3000s", part, text)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func wantFiles(t *testing.T, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(".")
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if strings.Join(names, " ") != strings.Join(want, " ") {
		t.Errorf("the directory has %q, want %q", names, want)
	}
}
