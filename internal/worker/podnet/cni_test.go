package podnet

import "testing"

func TestPolicyPluginIsNamedOnlyIfTheRuntimeHasIt(t *testing.T) {
	for lacking, want := range map[bool]string{false: "bridge atoll-policy portmap bandwidth ", true: "bridge portmap bandwidth "} {
		var got string
		for _, p := range (CNI{NoPolicyPlugin: lacking}).plugins() {
			got += p.Type + " "
		}
		if got != want {
			t.Errorf("the plugins are %q, want %q", got, want)
		}
	}
}
