package rollout

import (
	"fmt"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

const opening = "restart the lone controller, so that others can join: h1"

// grown is a single host with SQLite, which the file now declares as the first of hosts, with etcd. The others are blank.
func grown(t *testing.T, hosts ...string) *site {
	s := running(t, hosts...)
	was := running(t, "single")
	s.Cluster, s.Hosts[0].Installed = was.Cluster, was.Hosts[0].Installed
	s.Hosts[0].Installed.Shape.Storage, s.Settings.MigratesFrom = "sqlite", "sqlite"
	for n := 2; n <= len(hosts); n++ {
		s.wipe(n)
	}
	return s
}

func TestASingleHostMovesToEtcdBeforeOthersJoin(t *testing.T) {
	s := grown(t, "controller+worker", "controller", "controller", "worker")
	plan := s.steps(t, opening, "join the controllers: h2 h3", "join the workers: h4")
	hosttest.WantText(t, fmt.Sprint(plan.Hosts[0].Changes), "from sqlite to etcd; there is no way back")
	for i, h := range plan.Hosts {
		if h.Migrate != (i == 0) {
			t.Errorf("%s: Migrate is %t", h.Label(), h.Migrate)
		}
	}
}

func TestHowASingleHostGrows(t *testing.T) {
	const join = "join the controllers: h2"
	for name, tt := range map[string]struct {
		state    func(*site, *HostFacts)
		migrates bool
		steps    []string
	}{
		"with a new executable": {func(_ *site, h *HostFacts) { h.Executable.Installed.Digest = "older" }, true, []string{"take a backup:", opening, join}},
		"it has etcd already":   {func(_ *site, h *HostFacts) { h.Installed.Shape.Storage = "etcd" }, false, []string{opening, join}},
		"only the move is left": {func(s *site, h *HostFacts) {
			h.Installed.Role, h.Installed.Setup = v1beta1.RoleControllerWorker, s.plan().Hosts[0].Setup
		}, true, []string{opening, join}},
		"it is stopped": {func(s *site, h *HostFacts) { s.Cluster, h.Serves, h.Installed.Running = nil, false, false },
			true, []string{"start the stopped controllers: h1", join}},
	} {
		t.Run(name, func(t *testing.T) {
			s := grown(t, "controller+worker", "controller")
			tt.state(s, s.Hosts[0])
			if got := s.steps(t, tt.steps...).Hosts[0].Migrate; got != tt.migrates {
				t.Errorf("Migrate is %t", got)
			}
		})
	}
}

func TestNoOtherStorageMovesAndNoHostLosesItsPods(t *testing.T) {
	grown(t, "controller").refuses(t, "it is a single and cannot become a controller")

	s := grown(t, "controller+worker")
	s.Hosts[0].Installed.Shape.Storage = "postgres"
	s.refuses(t, "storage postgres, which cannot become etcd")

	s = running(t, "controller", "controller+worker")
	s.Hosts[1].Installed.Role = v1beta1.RoleWorker
	s.refuses(t, "it is a worker and cannot become a controller+worker")
}
