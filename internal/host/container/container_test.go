package container

import (
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestItRunsOnlyAsTheFirstProcess(t *testing.T) {
	var said strings.Builder
	if code := Run([]string{"version"}, &said); code != 1 {
		t.Errorf("the exit code is %d", code)
	}
	hosttest.WantText(t, said.String(), "must be a container's first process")
}

func TestWhatStartsANode(t *testing.T) {
	for line, want := range map[string]bool{"worker TOKEN": true, "--debug controller": true, "token create --role worker": false, "--help": false, "": false} {
		if startsNode(strings.Fields(line)) != want {
			t.Errorf("%q: want %t", line, want)
		}
	}
}
