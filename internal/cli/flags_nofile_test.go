package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
)

func TestAnEmptyConfigCountsAsNone(t *testing.T) {
	for text, none := range map[string]bool{"": true, "\n": true, "spec: {}": false} {
		cmd := &cobra.Command{}
		cmd.SetIn(strings.NewReader(text))
		config, _, err := (&configFlags{nodeflags.Config{Path: "-"}}).load(cmd, true)
		if err != nil || config.NoFile != none {
			t.Errorf("%q gives %v, or the wrong NoFile", text, err)
		}
	}
}
