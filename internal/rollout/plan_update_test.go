package rollout

import (
	"slices"
	"strings"
	"testing"
)

func updating(t *testing.T, to string) *site {
	s := running(t, "controller", "worker")
	for _, h := range s.Hosts {
		h.Installed.Guards, h.Executable.Version, h.Executable.Installed.Digest = true, to, "older"
	}
	return s
}

func TestAnUpdateIsGuardedAndComesBeforeNewSettings(t *testing.T) {
	s := updating(t, "v1.37.2+atoll.1")
	s.Hosts[1].Installed.Setup.Args = []string{"worker"}
	plan := s.steps(t, "take a backup:", "restart the controllers: h1", "restart the workers: h2")
	if c, w := plan.Hosts[0], plan.Hosts[1]; !c.Trial || c.Reconfigure || !w.Trial || !w.Reconfigure {
		t.Errorf("the controller's plan is %+v, and the worker's %+v", c, w)
	}
	s.Hosts[1].Installed.Guards = false
	if plan := s.plan(); plan.Hosts[1].Trial || !slices.ContainsFunc(plan.Notices, func(n Notice) bool { return strings.Contains(n.Message, "cannot guard") }) {
		t.Errorf("for a daemon from before trials, the notices are %v", plan.Notices)
	}
}

func TestTheOldExecutableCallsATrialOff(t *testing.T) {
	s := running(t, "controller", "worker")
	s.Hosts[1].Installed.OnTrial, s.Hosts[1].Installed.RunningVersion = true, "v1.37.2+atoll.1"
	s.steps(t, "restart the workers: h2")
}

func TestAHostThatIsDownOnTrialGetsNoPlainRename(t *testing.T) {
	s := updating(t, "v1.37.2+atoll.1")
	controller, worker := s.Hosts[0], s.Hosts[1]
	controller.Serves, controller.Installed.OnTrial, s.Cluster = false, true, nil
	worker.Installed.Running, worker.Installed.Guards, worker.Installed.OnTrial = false, false, true
	for _, h := range s.plan().Hosts {
		if h.Action != Start || !h.Trial {
			t.Errorf("%s is to %s, with a trial: %t", h.Label(), h.Action, h.Trial)
		}
	}
}

func TestUpdatesThatAreRefused(t *testing.T) {
	s := updating(t, "v1.37.2+atoll.0")
	s.Hosts[1].Installed.Version = "v1.37.2+atoll.1"
	s.refuses(t, "the older v1.37.2+atoll.0")

	s = updating(t, "v1.38.0+atoll.0")
	if minor := s.newMinor(); minor != 38 {
		t.Errorf("the new minor version is %d", minor)
	}
	s.Cluster.RemovedInUse, s.Cluster.Updating = []string{"tills"}, "1/2 done"
	s.file.Cluster.Spec.Options.Drain.Enabled = false
	s.refuses(t, "pods must not run on", "in use: tills", "a plan of autopilot is running")

	s = updating(t, "v1.38.0+atoll.0")
	s.Hosts[0].Executable.Version = "v1.37.2+atoll.1"
	s.refuses(t, "update all controllers first")
}
