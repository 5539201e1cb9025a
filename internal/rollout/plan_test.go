package rollout

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
)

func TestANewClusterIsFoundedOnce(t *testing.T) {
	declare(t, "worker", "controller", "controller+worker", "controller").steps(t,
		"start the first controller: h2", "join the controllers: h3 h4", "join the workers: h1")
}

func TestAClusterAsDeclaredIsLeftAlone(t *testing.T) {
	if plan := running(t, "controller", "worker").steps(t); plan.Changed() {
		t.Fatalf("the plan has changes: %v %v", plan.Hosts[0].Changes, plan.Hosts[1].Changes)
	}
}

func TestAWipedHostTakesItsOldPlace(t *testing.T) {
	s := running(t, "controller+worker", "controller", "controller", "worker")
	s.wipe(1)
	plan := s.steps(t, "dismiss the dead controllers: h1", "join the controllers: h1")
	if plan.Hosts[0].OldNode != "h1" {
		t.Fatal("the old Node would keep the name")
	}
}

func TestControllersGoFirstAndOneAtATime(t *testing.T) {
	s := running(t, "worker", "worker", "controller", "controller", "controller")
	for _, h := range s.Hosts {
		h.Executable.Installed.Digest = "older"
	}
	plan := s.steps(t, "take a backup:", "restart the controllers: h3 h4 h5", "restart the workers: h1 h2")
	for _, stage := range plan.Stages {
		if (stage.Step == RollControllers || stage.Step == RollWorkers) && stage.AtOnce != 1 {
			t.Errorf("%d hosts at once would %s", stage.AtOnce, stage.Step)
		}
	}
	if !plan.Hosts[0].Drain {
		t.Error("a worker with somewhere to send its pods is not drained")
	}
	s.Cluster.Nodes[1].Cordoned = true
	if s.plan().Hosts[0].Drain {
		t.Error("the only open node is drained")
	}
}

func TestStoppedControllersStartTogether(t *testing.T) {
	s := running(t, "controller", "controller", "controller, reset: true")
	s.Cluster = nil
	for _, h := range s.Hosts {
		h.Serves, h.Installed.Running = false, false
	}
	plan := s.steps(t, "start the stopped controllers: h1 h2 h3", "remove the controllers: h3")
	if !plan.Blind || plan.Stages[0].AtOnce != 0 {
		t.Fatalf("blind is %t, and %d start at once", plan.Blind, plan.Stages[0].AtOnce)
	}
}

func TestNothingLeavesBeforeItsReplacementIsThere(t *testing.T) {
	s := running(t, "controller, reset: true", "worker, reset: true", "controller", "worker")
	s.Cluster.Nodes, s.Cluster.Members = s.Cluster.Nodes[:1], s.Cluster.Members[:1]
	s.wipe(3)
	s.wipe(4)
	s.steps(t, "join the controllers: h3", "join the workers: h4", "cordon the nodes that leave: h2", "remove the workers: h2", "remove the controllers: h1")
}

func TestOnlySomeFilesRestartTheDaemon(t *testing.T) {
	s := running(t, "controller", "worker", "worker")
	for i, path := range []string{"/var/lib/k0s/images/apps.tar", "/etc/k0s/containerd.d/mirror.toml"} {
		s.Hosts[i+1].Files = []File{{File: remote.File{Path: path, Content: remote.Bytes([]byte("new"))}}}
	}
	s.steps(t, "upload the files: h2 h3", "restart the workers: h3", "update the Nodes and the hosts' records: h2")
}

func TestAChangeThatWasCutOffIsFinished(t *testing.T) {
	s := running(t, "controller", "worker")
	s.Hosts[1].Record.Pending = &Pending{}
	s.steps(t, "restart the workers: h2")
}

func TestARestoreRepointsTheWorkers(t *testing.T) {
	s := running(t, "controller", "worker")
	s.wipe(1)
	s.Backup = &Backup{Digest: "one", ClusterID: "ours", Shape: s.Settings.Shape}
	s.steps(t, "start the first controller: h1")
	s.Hosts[1].Installed.Controllers = []string{"192.0.2.99:6443"}
	s.steps(t, "start the first controller: h1", "point the workers at the controllers: h2", "update the Nodes and the hosts' records: h2")
}

func TestADeadHostIsDroppedOnlyByForce(t *testing.T) {
	s := running(t, "controller", "controller", "controller+worker, reset: true")
	s.cutOff(3)
	s.refuses(t, "--force removes it")
	s.options.Force, s.Cluster.Nodes[0].Ready = true, false
	s.steps(t, "dismiss the dead controllers: h3", "cordon the nodes that leave: h3", "remove the controllers: h3")
}

func TestABlankHostRemovesNoLiveNodeOfItsName(t *testing.T) {
	s := running(t, "controller", "worker, reset: true")
	s.wipe(2)
	s.Cluster.Nodes[0].Address = netip.MustParseAddr("192.0.2.77")
	s.steps(t)
}

func TestRefusals(t *testing.T) {
	for name, test := range map[string]struct {
		upset func(*site)
		want  []string
	}{
		"the only controller is blank": {func(s *site) { s.wipe(1) }, []string{"--restore-from"}},
		"only its data is gone":        {func(s *site) { s.Hosts[0].Installed = Installation{Service: true}; s.Cluster = nil }, []string{"a cluster exists on h1, h2"}},
		"the controller is cut off":    {func(s *site) { s.cutOff(1) }, []string{"no route", "none is founded"}},
		"a worker of another cluster": {func(s *site) { s.Hosts[1].Installed.ClusterID, s.Hosts[1].Reset = "theirs", true },
			[]string{"h2: it belongs to another cluster than h1"}},
		"another name":           {func(s *site) { s.Hosts[0].Record.Cluster = "depot" }, []string{`--renamed-from "depot"`}},
		"another cluster's disk": {func(s *site) { s.Hosts[1].Installed = Installation{Foreign: "it runs k0s"} }, []string{"it runs k0s"}},
		"a restore over data":    {func(s *site) { s.Backup = &Backup{Digest: "one", ClusterID: "ours"} }, []string{"only onto blank controllers"}},
		"another cluster's backup": {func(s *site) { s.wipe(1); s.Backup = &Backup{Digest: "one", ClusterID: "theirs"} },
			[]string{"another cluster than the backup"}},
		"half a restore": {func(s *site) { s.wipe(1); s.Hosts[0].Installed.HalfRestored = true }, []string{"the same --restore-from"}},
		"half a removal": {func(s *site) { s.Hosts[1].Record.Removing = true }, []string{"removal was cut off"}},
		"another role": {func(s *site) {
			s.Hosts[0].Installed.Role = v1beta1.RoleSingle
			s.Hosts[0].Installed.Service = false
			s.Hosts[0].Installed.Running = false
		}, []string{"cannot become a controller"}},
		"another hostname": {func(s *site) { s.Hosts[1].Installed.Name = "old" }, []string{"spec.hosts[1].hostname"}},
		"another data dir": {func(s *site) { s.Hosts[1].Installed.DataDir = "/srv" }, []string{"spec.hosts[1].dataDir"}},
		"another range":    {func(s *site) { s.Settings.Pods = netip.MustParsePrefix("172.20.0.0/16") }, []string{"network.podCIDR 10.244.0.0/16"}},
		"no service":       {func(s *site) { s.Hosts[1].Installed.Service = false }, []string{"not as a service"}},
		"a downgrade": {func(s *site) {
			s.Hosts[1].Installed.Version, s.Hosts[1].Executable.Installed.Digest = "v1.37.3+atoll.0", "other"
		},
			[]string{"the older v1.37.2"}},
		"a skipped release": {func(s *site) {
			s.Hosts[1].Installed.Version, s.Hosts[1].Executable.Installed.Digest = "v1.35.0+atoll.0", "other"
		},
			[]string{"would skip"}},
		"another architecture": {func(s *site) { s.Hosts[1].Machine.Arch = "arm64" }, []string{"an atoll built for arm64"}},
		"a live namesake": {func(s *site) { s.wipe(2); s.Cluster.Nodes[0].Address = netip.MustParseAddr("192.0.2.77") },
			[]string{"another machine, at 192.0.2.77"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := running(t, "controller", "worker")
			s.options.Force = true
			test.upset(s)
			s.refuses(t, test.want...)
		})
	}
}

func TestForceOverridesOnlyWhatIsMeasured(t *testing.T) {
	s := declare(t, "controller", "worker", "worker")
	s.Hosts[1].Reach[netip.MustParseAddrPort("192.0.2.1:8132")] = Silent
	s.Hosts[2].Machine.Clock = -2 * maxClockSkew
	s.refuses(t, "h2: it cannot reach h1 at 192.0.2.1 (TCP 8132)", "h3: its clock is 1m0s behind")
	s.options.Force = true
	if plan := s.steps(t, "start the first controller: h1", "join the workers: h2 h3"); len(plan.Notices) != 2 {
		t.Fatalf("the notices are %v", plan.Notices)
	}
}

func TestAddresses(t *testing.T) {
	second := func(s *site) {
		for i, h := range s.Hosts {
			addAddress(h, "eth2", fmt.Sprintf("198.51.100.%d/24", i+1))
		}
	}
	for name, test := range map[string]struct {
		site *site
		more func(*site)
		want string
	}{
		"not the shared one":        {declare(t, "controller", "worker"), func(*site) {}, "192.0.2.1 192.0.2.2"},
		"not a guest's, even alone": {declare(t, "single"), func(*site) {}, "192.0.2.1"},
		"the interface's":           {declare(t, "controller, privateInterface: eth2", "worker"), second, "198.51.100.1 198.51.100.2"},
		"the one in use": {running(t, "controller", "worker"), func(s *site) {
			addAddress(s.Hosts[0], "eth2", "10.1.0.1/24")
			addAddress(s.Hosts[1], "eth2", "10.1.0.2/24")
		}, "192.0.2.1 192.0.2.2"},
		"a private one": {declare(t, "controller", "worker"), func(s *site) {
			addAddress(s.Hosts[0], "eth2", "10.1.0.1/24")
			addAddress(s.Hosts[1], "eth2", "10.1.0.2/24")
		}, "10.1.0.1 10.1.0.2"},
		"not one that others lack": {declare(t, "controller", "worker"), func(s *site) { addAddress(s.Hosts[0], "eth2", "10.1.0.1/24") }, "192.0.2.1 192.0.2.2"},
		"no bridge's and no virtual": {declare(t, "single"), func(s *site) {
			addAddress(s.Hosts[0], "docker0", "172.17.0.1/16")
			addAddress(s.Hosts[0], "eth1", "10.1.0.1/24").Secondary = true
		}, "192.0.2.1"},
		"the one that is reached": {declare(t, "controller", "worker"), func(s *site) {
			second(s)
			s.Hosts[1].Reach[netip.MustParseAddrPort("192.0.2.1:6443")] = Silent
		}, "198.51.100.1 198.51.100.2"},
	} {
		t.Run(name, func(t *testing.T) {
			test.more(test.site)
			plan := test.site.plan()
			var got []string
			for _, h := range plan.Hosts {
				got = append(got, h.Address.String())
			}
			if strings.Join(got, " ") != test.want || len(plan.Problems) > 0 {
				t.Fatalf("got %s, want %s; problems: %v", got, test.want, plan.Problems)
			}
		})
	}
	declare(t, "controller, privateAddress: 10.0.2.15", "worker, privateInterface: eth0", "worker, privateAddress: 192.0.2.3, privateInterface: eth0").
		refuses(t, "has the address 10.0.2.15 too", "eth0 has no address that only this host has", "is on eth1 and not on eth0")
}

func TestStaleCopies(t *testing.T) {
	s := running(t, "controller")
	notices := func(applied kube.Applied) string {
		s.Cluster.Applied = applied
		return fmt.Sprint(s.plan().Notices)
	}
	other := []byte("another: file\n")
	if got := notices(kube.Applied{File: other, History: []kube.Revision{{By: "me@desk"}}}); got != "[]" {
		t.Errorf("an edit of one's own file gives %s", got)
	}
	if got := notices(kube.Applied{File: s.file.Export(), History: []kube.Revision{{By: "you@desk"}}}); got != "[]" {
		t.Errorf("a colleague's same file gives %s", got)
	}
	if got := notices(kube.Applied{File: other, History: []kube.Revision{{By: "you@desk"}}}); !strings.Contains(got, "applied by you@desk") || !strings.Contains(got, "- another: file") {
		t.Errorf("a colleague's other file gives %s", got)
	}
}

func TestHookLinesHideSecrets(t *testing.T) {
	s := declare(t, "single, hooks: {connect: {after: [wake]}, backup: {after: ['send --token=hunter2']}, reset: {after: [other]}}")
	got := fmt.Sprint(HookLines(s.file, s.Hosts[0].Host, v1beta1.ActionBackup))
	if want := "[connect.after: wake backup.after: send --token=REDACTED]"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestChangesHideVariables(t *testing.T) {
	have := Installation{Service: true, Setup: Setup{Args: []string{"worker"}, Environment: []string{"A=old", "B=same"}}}
	got := fmt.Sprint(setupChanges(have, Setup{Args: []string{"worker"}, Environment: []string{"A=new", "B=same", "C=more"}}, ""))
	if want := "[{change the service [- A=(hidden) + A=(another value) + C=(hidden)]}]"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}
