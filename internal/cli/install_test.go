package cli

import (
	"slices"
	"testing"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestTokenIsStoredInTheEnvironment(t *testing.T) {
	for _, tt := range []struct {
		inherited, file   string
		args, flags, want []string
	}{
		{args: []string{"t"}, flags: []string{"A=1", "B=2", "A=3"}, want: []string{"B=2", "A=3", "K0S_TOKEN=t"}},
		{inherited: "t", want: []string{"K0S_TOKEN=t"}},
		{inherited: "t", flags: []string{"K0S_TOKEN"}, want: []string{"K0S_TOKEN=t"}},
		{inherited: "t", args: []string{"u"}},
		{flags: []string{"K0S_TOKEN=t"}, file: "/token"},
	} {
		t.Setenv(nodeflags.TokenVariable, tt.inherited)
		f := installFlags{nodeflags.Install{Environment: tt.flags, Controller: nodeflags.Controller{Daemon: nodeflags.Daemon{TokenFile: tt.file}}}}
		got, err := f.daemonEnvironment(tt.args)
		if tt.want == nil {
			hosttest.WantError(t, err, "only once")
		} else if err != nil || !slices.Equal(got, tt.want) {
			t.Errorf("%+v gave %q, %v", tt, got, err)
		}
	}
}
