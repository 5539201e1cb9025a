package clustercmd

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// runOffline runs one of the commands that need no host.
func runOffline(stdin, line string) (stdout, stderr string, err error) {
	root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(newInit(), newValidate(func([]string) error { return errors.New("unknown flag") }))
	var out, errOut strings.Builder
	root.SetArgs(strings.Fields(line))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func TestInitPassesValidate(t *testing.T) {
	for _, test := range []struct{ stdin, args, holds, summary, warning string }{
		{"", "", "address: 192.0.2.11", "k0s-cluster is valid: 1 controller, 1 worker; tolerates 0 controller failures", ""},
		{"", "--k0s -n shop a", "podCIDR", "shop is valid: 1 controller, 0 workers", ""},
		{"", "-i $k -u ops me@corp@[2001:db8::1]:2222 b", "address: 2001:db8::1\n      keyPath: $$k\n      port: 2222\n      user: me@corp", "1 worker;", ""},
		{"a\r\n# spare\n\nb # rack 2\nc\nd", "-C 3 -u ops", "user: ops", "3 controllers, 1 worker; tolerates 1 controller failure\n", ""},
		{"", "-C 2 a b", "role: controller+worker", "2 controllers", "Warning: two controllers tolerate no failure"},
	} {
		file, _, err := runOffline(test.stdin, "init "+test.args)
		if err != nil || !strings.Contains(file, test.holds) {
			t.Errorf("init %s: %v\n%s", test.args, err, file)
		}
		summary, remarks, err := runOffline(file, "validate -c -")
		if err != nil || !strings.Contains(summary, test.summary) || !strings.HasPrefix(remarks, test.warning) || test.warning == "" && remarks != "" {
			t.Errorf("validating init %s: %v\n%s%s", test.args, err, remarks, summary)
		}
	}
}

func TestOfflineCommandsRefuse(t *testing.T) {
	for line, want := range map[string]string{
		"init -C 0": "needs a controller", "init -C 3 a b": "name more", "init a:ssh": "no valid port", "init a a": "same address",
		"validate c.yaml": "-c c.yaml", "validate -c absent.yaml": "absent.yaml",
	} {
		if out, _, err := runOffline("", line); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%s: got %q and %v, want %s", line, out, err, want)
		}
	}
}

func TestValidateRemarks(t *testing.T) {
	const file = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec:\n  hosts:\n  - {role: worker, reset: true, ssh: {address: w}}\n" +
		"  - role: controller\n    localhost: true\n    os: debian\n    k0sBinaryPath: /absent/atoll\n"
	summary, remarks, err := runOffline(file, "validate -c -")
	if err != nil || !strings.Contains(summary, "1 host to reset") || !strings.HasPrefix(remarks, "Notice: standard input:8: spec.hosts[1].os") ||
		!strings.Contains(remarks, "Warning: standard input:9: spec.hosts[1].k0sBinaryPath: /absent/atoll does not exist") {
		t.Errorf("%v\n%s%s", err, remarks, summary)
	}
	if _, _, err := runOffline(file+"    installFlags: [--bogus]\n", "validate -c -"); err == nil || err.Error() != "standard input:10: spec.hosts[1].installFlags: unknown flag" {
		t.Errorf("got %v", err)
	}
	const movedPort = "  k0s:\n    config:\n      spec: {api: {rawArgs: [--secure-port, '7443']}}\n"
	if _, _, err := runOffline(file+movedPort, "validate -c -"); err == nil || !strings.Contains(err.Error(), "set spec.api.port to 7443") {
		t.Errorf("got %v", err)
	}
}
