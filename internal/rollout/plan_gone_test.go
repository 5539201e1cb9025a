package rollout

import "testing"

func TestAHostThatIsGoneIsForgottenAtOnce(t *testing.T) {
	// Its Node is still Ready, and its member not yet missed.
	s := running(t, "controller+worker", "controller+worker", "controller+worker, reset: true", "controller+worker")
	s.wipe(4)
	s.Cluster.Nodes, s.Cluster.Members = s.Cluster.Nodes[:3], s.Cluster.Members[:3]
	s.Hosts[2] = &HostFacts{Host: s.Hosts[2].Host, Unreachable: errGone}
	s.steps(t, "dismiss the dead controllers: h3", "join the controllers: h4", "cordon the nodes that leave: h3", "remove the controllers: h3")
}

func TestAClusterThatExistsIsNotFoundedAgain(t *testing.T) {
	s := declare(t, "controller", "controller, reset: true")
	s.Hosts[1] = &HostFacts{Host: s.Hosts[1].Host, Unreachable: errGone}
	s.steps(t, "start the first controller: h1")
	s.options.Exists = true
	s.refuses(t, "no empty cluster is founded")
	s.Backup = &Backup{Shape: s.Settings.Shape}
	if plan := s.plan(); len(plan.Problems) > 0 || plan.Hosts[0].Action != Restore {
		t.Fatalf("with a backup the problems are %v", plan.Problems)
	}
}
