package rollout

import (
	"net/netip"
	"slices"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
)

func TestADeadHostsRemovalSparesItsSuccessor(t *testing.T) {
	s := running(t, "controller", "controller", "controller+worker, reset: true", "controller+worker")
	s.Cluster.Nodes, s.Cluster.Members = s.Cluster.Nodes[:1], s.Cluster.Members[:3]
	s.cutOff(3)
	s.wipe(4)
	s.Hosts[3].Hostname, s.options.Force, s.Cluster.Nodes[0].Ready = "h3", true, false
	if plan := s.steps(t, "dismiss the dead controllers: h3", "join the controllers: h3"); plan.Hosts[2].Action != Keep {
		t.Fatalf("the dead host's plan is to %v", plan.Hosts[2].Changes)
	}
}

func TestADaemonOlderThanItsFileIsRestarted(t *testing.T) {
	s := running(t, "controller", "worker")
	s.Hosts[1].Installed.RunningVersion = "v1.37.1+atoll.0"
	s.steps(t, "restart the workers: h2")
	s.Hosts[1].Installed.RunningVersion = "v1.37.3+atoll.0"
	s.refuses(t, "the older v1.37.2")
}

func TestAFailedUpgradeCanBeTakenBack(t *testing.T) {
	s := running(t, "controller", "worker, hooks: {install: {after: [first]}, upgrade: {after: [second]}}")
	h := s.Hosts[1]
	h.Installed.Version, h.Executable.Installed.Digest = "v1.37.3+atoll.0", "newer"
	h.Record.Pending = &Pending{Version: "v1.37.2+atoll.0", Hooks: []v1beta1.Action{v1beta1.ActionInstall}}
	hooks := s.steps(t, "take a backup:", "restart the workers: h2").Hosts[1].HookLines
	if want := []string{"install.after: first", "upgrade.after: second"}; !slices.Equal(hooks, want) {
		t.Fatalf("the hooks are %q, want %q", hooks, want)
	}
}

func TestAWorkerThatTheBackupLacksIsAdmitted(t *testing.T) {
	s := running(t, "controller", "worker")
	s.Hosts[1].Installed.NodeKey, s.Cluster.Nodes = "later", nil
	s.steps(t, "admit the workers that the cluster does not know: h2", "restart the workers: h2")
	s.Cluster.Nodes = []kube.Node{{Name: "h2", Ready: true, Address: netip.MustParseAddr("192.0.2.77")}}
	s.refuses(t, "another machine, at 192.0.2.77")
}

func TestAJoinUnderWayKeepsItsMember(t *testing.T) {
	s := running(t, "controller", "controller", "controller")
	s.wipe(3)
	s.Hosts[2].Installed, s.Hosts[2].Record.Pending = Installation{Service: true, Running: true}, &Pending{}
	s.steps(t, "dismiss the dead controllers: h3", "join the controllers: h3")
	s.Hosts[2].Record.Pending.Joining = true
	s.steps(t, "join the controllers: h3")
}

func TestNoRestartSpendsTheLastVote(t *testing.T) {
	s := running(t, "controller", "controller")
	s.Cluster.Members = append(s.Cluster.Members, Member{Name: "gone"})
	for i := range s.Cluster.Members {
		s.Cluster.Members[i].Seat = "seat"
	}
	s.Hosts[0].Record.Pending = &Pending{}
	s.refuses(t, "its restart would stop the API, as the controller gone is down")
	s.Hosts[0].Serves = false
	s.refuses(t, "its restart would stop the API")
	s.Hosts[0].Serves, s.Cluster.Members[2].Alive = true, true
	s.steps(t, "restart the controllers: h1")
}

func TestSickControllersRestartOneAtATime(t *testing.T) {
	s := running(t, "controller", "controller", "controller")
	s.Hosts[1].Serves, s.Hosts[2].Serves = false, false
	if plan := s.steps(t, "start the stopped controllers: h2 h3"); plan.Stages[0].AtOnce != 1 {
		t.Fatal("two of three members would stop together")
	}
}

func TestAHostThatFoundedAnotherClusterIsRefused(t *testing.T) {
	s := running(t, "single")
	s.Hosts[0].Installed.ClusterID = "new"
	s.refuses(t, "--restore-from")
}

func TestClashesWithWhatExists(t *testing.T) {
	s := running(t, "controller", "worker")
	s.wipe(2)
	s.Cluster.Nodes[0].Name = "former"
	s.Hosts[0].Files = []File{{File: remote.File{Path: "/etc/k0s/k0s.yaml", Content: remote.Bytes(nil)}}}
	s.Settings.External, s.Hosts[0].FrontReach = "api.example:6443", Silent
	s.refuses(t, "move that file's content", "cannot reach api.example:6443", "knows 192.0.2.2 as the node former")
}
