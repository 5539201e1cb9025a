package reset

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

const (
	siteNetwork = `ip link add eth0 type veth peer name veth99; ip link set eth0 up
		ip address add 192.168.7.2/24 dev eth0; ip route add 10.9.0.0/16 via 192.168.7.1
		nft 'add table inet site; add chain inet site c; add rule inet site c tcp dport 22 accept'`
	nodeNetwork = `ip link add atoll-vxlan type vxlan id 1 dstport 4789
		ip route add 10.244.1.0/24 via 192.168.7.3 proto 167; ip route add 10.96.0.0/12 dev eth0 proto 167 table 7
		ip route add blackhole 10.244.0.0/16 proto 167; ip route add unreachable fd00::/56 proto 167
		nft 'add table inet atoll; add table ip kube-proxy; add table ip6 kube-proxy'`
)

func TestTheHostIsAsBefore(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.sh(siteNetwork)
		hosttest.Touch(t, "/", layout.DefaultConfigFile, "/etc/cni/net.d/99-other.conf", "/var/log/pods/ns_other_uid-9/c/0.log",
			shimSocketDir+"/other", "/run/netns/cni-other", layout.CNIResults+"/atoll-two-"+sandboxID(9)+"-eth0")
		before := f.snapshot()

		f.installWorker()
		f.sh(nodeNetwork)
		ours := []processID{f.runPod(1), f.runPod(2), f.start("", f.shimCommand(f.Paths.Bin()+"/1", f.Paths.ContainerdSocket())...)}
		cleaned := 0
		f.CleanKubeProxy = func(context.Context) error { cleaned++; return nil }
		for range 2 {
			f.mustReset()
			f.wantRunning(false, ours...)
			f.wantGone(f.Paths.Data, f.Paths.Run)
			f.wantSnapshot(before)
		}
		if cleaned != 1 {
			t.Errorf("CleanKubeProxy was called %d times", cleaned)
		}
	})
}

func TestOnlyOurProcessesEnd(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.mapHostPort(sandboxID(9))
		f.sh("nft add table ip kube-proxy")
		rules := f.sh("nft list ruleset")
		f.installWorker()
		ourShim := f.shimCommand(f.Paths.Bin()+"/1", f.Paths.ContainerdSocket())
		ours := []processID{
			f.runPod(1),
			f.start("kubepods/burstable/poduid-1/"+sandboxID(1)+"/nested", "cat"),
			f.runPod(2),
			f.start("default/by-ctr", "cat"),
			f.start("", ourShim...),
		}
		f.recordRuncState("by-ctr", processID{}, "default/by-ctr")
		f.sh("rm -r $R/runc/k8s.io/" + sandboxID(2))

		others := []processID{
			f.start("kubepods/poduid-9/"+sandboxID(9), "cat"),
			f.start("system.slice", "cat"),
			f.start("", f.shimCommand("/var/lib/docker", f.Paths.ContainerdSocket())...),
			f.start("", f.shimCommand(f.Paths.Bin()+"/1", "/run/containerd/containerd.sock")...),
		}
		// A stale record whose PID has been reused, in a cgroup that is not the container's own.
		f.recordRuncState("stale", processID{others[1].pid, others[1].startTime - 1}, "system.slice")

		f.mustReset()
		f.wantRunning(false, ours...)
		f.wantRunning(true, others...)
		if left := f.sh("nft list ruleset"); left != rules {
			t.Errorf("the other kubelet's rules were:\n%s\nand are now:\n%s", rules, left)
		}
	})
}

func TestANestedNodesShimSurvives(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		command := f.shimCommand(f.Paths.Bin()+"/1", f.Paths.ContainerdSocket())
		command[2] = "echo >/run/started; read line"
		f.sh("mkfifo /run/started")
		parent := f.start("", append([]string{"unshare", "--pid", "--kill-child"}, command...)...)
		f.sh("cat /run/started")
		pid, err := strconv.Atoi(strings.TrimSpace(f.sh(fmt.Sprintf(`grep -ls '^PPid:.%d$' /proc/[0-9]*/status | cut -d/ -f3`, parent.pid))))
		hosttest.Must(t, err)
		shim := f.process(pid)
		f.mustReset()
		f.wantRunning(true, shim)
	})
}

func TestAPausedContainerEnds(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		pause := f.runPod(1)
		f.sh(`cd /sys/fs/cgroup; C=kubepods/burstable/poduid-1/` + sandboxID(1) + `
			if [ -d freezer ]; then echo FROZEN >freezer/$C/freezer.state; else echo 1 >unified/$C/cgroup.freeze; fi`)
		f.mustReset()
		f.wantRunning(false, pause)
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		pause := f.runPod(1)
		refused := func(parts ...string) {
			t.Helper()
			before := f.snapshot()
			hosttest.WantError(t, f.reset(), parts...)
			f.wantSnapshot(before)
			f.wantRunning(true, pause)
		}

		daemon, err := datadir.Claim(f.Paths)
		hosttest.Must(t, err)
		refused("already running")
		daemon.Release()

		containerd, err := net.Listen("unix", f.Paths.ContainerdSocket())
		hosttest.Must(t, err)
		refused("containerd answers")
		hosttest.Must(t, containerd.Close())

		f.CRISocket = "remote:"
		refused("--cri-socket")
		f.CRISocket = ""

		f.usePaths("/var/lib/typo", "")
		refused("--data-dir /var/lib/k0s")
		f.usePaths("/var/lib", "")
		refused("the whole host shares it")
		f.usePaths("", "")

		f.sh("echo 1 >/sys/fs/cgroup/unified/kubepods/burstable/poduid-1/" + sandboxID(1) + "/cgroup.procs")
		refused("runs in one of them")

		hosttest.Write(t, f.Paths.FormatFile(), "2")
		refused("newer atoll")
		hosttest.Must(t, os.Remove(f.Paths.FormatFile()))
		refused("atoll did not write")
	})
}

func TestWithoutADataDirectoryK0sIsLeftAlone(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.sh(siteNetwork + "\nnft 'add table ip kube-proxy; add table ip6 kube-proxy'; mkdir /sys/fs/cgroup/unified/kubepods")
		hosttest.Write(t, layout.ContainerdConfig, layout.ManagedMark)
		hosttest.Touch(t, f.Paths.Data, "images/a.tar", "pki/ca.key")
		container := f.start("k0s/"+sandboxID(9), "cat")
		f.recordRuncState(sandboxID(9), container, "k0s/"+sandboxID(9))
		before := f.snapshot()

		f.sh(nodeNetwork)
		hosttest.Write(t, layout.CNIConfig, "{}")
		f.CleanKubeProxy = func(context.Context) error { return errors.New("called") }
		f.mustReset()
		f.wantSnapshot(before)
		f.wantRunning(true, container)
	})
}

func TestPodsEndAfterADirectoryWasDeletedByHand(t *testing.T) {
	for name, dir := range map[string]string{"data": "$D", "run": "$R"} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(f *fixture) {
				f.installWorker()
				ours := []processID{f.runPod(1), f.start("", f.shimCommand(f.Paths.Bin()+"/1", f.Paths.ContainerdSocket())...)}
				f.sh("umount $(grep -o ' '" + dir + "'/[^ ]*' /proc/self/mountinfo); rm -r " + dir)
				f.mustReset()
				f.wantRunning(false, ours...)
				f.wantGone(f.Paths.Data, f.Paths.Run, "/run/netns/cni-1", "/var/log/pods/default_web_uid-1", cgroupRoot+"/unified/kubepods")
			})
		})
	}
}

// stopAfter is a context that ends once it has been consulted a number of times.
type stopAfter struct {
	context.Context
	left *int
}

func (s stopAfter) Err() error {
	if *s.left--; *s.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestAnInterruptedResetCanBeFinished(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.usePaths("", "/var/lib/kubelet")
		f.sh(siteNetwork)
		before := f.snapshot()
		for steps, interrupted := 0, true; interrupted && !t.Failed(); steps += 3 {
			f.installWorker()
			f.sh(nodeNetwork)
			f.runPod(1)
			if interrupted = Run(stopAfter{t.Context(), new(steps)}, f.Options) != nil; interrupted {
				f.wantKept(f.Paths.FormatFile())
				f.mustReset()
			} else if steps == 0 {
				t.Error("the reset cannot be interrupted")
			}
			f.wantSnapshot(before)
		}
	})
}

func TestAFailureKeepsWhatTheNextTryNeeds(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		f.CleanKubeProxy = func(context.Context) error { return errors.New("iptables is broken") }
		for range 2 {
			hosttest.WantError(t, f.reset(), "iptables is broken", "run it again")
			f.wantGone(f.Paths.PKI(), layout.CNIConfig)
			f.wantKept(f.Paths.FormatFile(), f.Paths.Bin())
		}
		f.CleanKubeProxy = nil
		f.mustReset()
		f.wantGone(f.Paths.Data)
	})
}
