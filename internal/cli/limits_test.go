package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestEndlessInputs would fill the memory, or never end, if a command read such a file whole.
func TestEndlessInputs(t *testing.T) {
	dir := t.TempDir()
	cluster := filepath.Join(dir, "k0sctl.yaml")
	must(t, os.WriteFile(cluster, []byte("apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec: {hosts: [{role: single, ssh: {address: 127.0.0.1}}]}\n"), 0o600))
	for command, refusal := range map[string]string{
		"config validate -c /dev/zero":                       "too large",
		"cluster apply --dry-run -c /dev/zero":               "too large",
		"airgap list-images -c /dev/zero":                    "too large",
		"airgap list-images -c " + cluster + " -f /dev/zero": "larger than 128 MiB",
	} {
		t.Run(command, func(t *testing.T) { run(Tools{}, "", strings.Fields(command)...).want(t, 1, refusal) })
	}
}
