package worker

import (
	"fmt"
	"testing"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

func TestARepositoryThatCannotBeUsedIsNamed(t *testing.T) {
	w := &Worker{Options: Options{Paths: layout.Paths{Run: t.TempDir()}, CRISocket: "/run/other.sock"}}
	warns := func(want string) {
		t.Helper()
		err := w.syncRegistries("registry.test")
		if hosttest.WantText(t, fmt.Sprint(err), want); !health.IsWarning(err) {
			t.Errorf("%v is no warning", err)
		}
	}
	warns("--cri-socket")
	must(t, w.syncRegistries(""))
	w.CRISocket = ""
	warns("containerd.toml is your own")
	hosttest.Write(t, w.composedConfig(), "")
	hosttest.Write(t, w.composedDropIns()+"/old.toml", "[plugins.'io.containerd.cri.v1.images'.registry.mirrors.'docker.io']\nendpoint = ['x']")
	warns("a drop-in sets registry.mirrors")
}
