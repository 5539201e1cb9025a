package rollout

import "testing"

func TestOnlyALoneControllerChangesTheCommonFlags(t *testing.T) {
	several, lone := running(t, "controller", "controller", "controller"), running(t, "controller")
	several.Settings.CommonFlags, lone.Settings.CommonFlags = "--flannel-backend=none", "--flannel-backend=none"
	const want = "none would start beside them"
	several.refuses(t, want, want, want)
	if problems := lone.plan().Problems; len(problems) > 0 {
		t.Error(problems)
	}
}
