package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/controlplane/leader"
	"atoll.dev/atoll/internal/lab"
)

// sixHosts are three controllers that also are nodes, and three workers that serve the sample.
type sixHosts struct {
	cluster
	desk                 desk
	depot                depot
	controllers, workers []host
	kubeconfig           string
	first                string
	next, standin        build
}

func (s *sixHosts) hosts() []host { return slices.Concat(s.controllers, s.workers) }

// declare names the desk's file that all hosts are to run, or without one the desk's own executable.
func (s *sixHosts) declare(t *testing.T, executable string, more ...string) {
	var entries []string
	for _, h := range s.hosts() {
		role, fields := "controller+worker", []string{flags()}
		if strings.HasPrefix(h.Name(), "w") {
			role, fields = "worker", []string{flags(more...), "files: [{src: nginx.tar, dstDir: " + dataDir + "/images}]"}
		}
		if executable != "" {
			fields = append(fields, "k0sBinaryPath: "+executable)
		}
		entries = append(entries, entry(h, role, append(fields, "hostname: "+h.Name())...))
	}
	s.desk.declare(t, entries)
}

// via is the administrator's client on a worker, of the address that pods use.
func (s *sixHosts) via(t *testing.T, worker host) cluster {
	config := worker.restConfig(t, s.kubeconfig)
	config.Host = "https://10.96.0.1"
	return cluster{s.controller, clientFor(t, config)}
}

// underLoad runs an update while one worker writes to the API and another fetches a page of the Service.
func (s *sixHosts) underLoad(t *testing.T, update func()) {
	api, serial := s.via(t, s.workers[0]), 0
	page := "http://" + s.kubectl(t, "get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
	defer keepAsking(t, "the API", func(ctx context.Context) error {
		serial++
		return put(ctx, api, "load", fmt.Sprint(serial))
	})()
	defer keepAsking(t, "the Service", func(context.Context) error { return s.workers[1].hasPage(page, "atoll") })()
	defer s.watchOrder(t)()
	update()
}

// watchOrder fails the test if two hosts are ever on trial together, or a worker is before all controllers have been.
func (s *sixHosts) watchOrder(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var order []string
	var watching sync.WaitGroup
	watching.Go(func() {
		for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
			var now string
			for _, h := range s.hosts() {
				if h.executable().Unsettled() {
					now += h.Name()
				}
			}
			if now != "" && !slices.Contains(order, now) {
				order = append(order, now)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
		if len(order) != 6 || !slices.Equal(slices.Concat(slices.Sorted(slices.Values(order[:3])), order[3:]), []string{"c1", "c2", "c3", "w1", "w2", "w3"}) {
			t.Errorf("the hosts were on trial in the order %q", order)
		}
	}
}

func (s *sixHosts) leader(t *testing.T) (found host) {
	eventually(t, func() error {
		lease, err := s.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(t.Context(), leader.LeaseName, metav1.GetOptions{})
		if err == nil {
			found = s.controllers[slices.IndexFunc(s.controllers, func(h host) bool { return h.Name() == *lease.Spec.HolderIdentity })]
		}
		return err
	})
	return found
}

func TestUpdateOfSixHosts(t *testing.T) {
	site := newSite(t)
	s := &sixHosts{desk: site.desk(t), next: laterBuild(t, "next"), standin: laterBuild(t, "standin")}
	for i, name := range []string{"c1", "c2", "c3", "w1", "w2", "w3"} {
		spec := machineSpec(name, fmt.Sprint("192.0.2.", 11+i))
		if name == "c2" || name == "w3" {
			spec.System.Init = lab.OpenRC
		}
		if h := site.machine(t, spec); i < 3 {
			s.controllers = append(s.controllers, h)
		} else {
			s.workers = append(s.workers, h)
		}
	}
	s.depot, s.first = s.desk.depot(t), strings.TrimSpace(s.desk.atoll(t, "version"))
	s.desk.carry(t, "nginx.tar", "/root/nginx.tar")
	s.declare(t, "")
	s.desk.apply(t)
	s.kubeconfig, s.controller = s.desk.print(t, "kubeconfig"), s.controllers[0]
	s.cluster = s.via(t, s.workers[2])
	s.deployWeb(t)
	s.awaitSettled(t, s.first, s.hosts()...)

	step := steps(t)
	step("BadPlansLeaveTheOldVersion", s.badPlans)
	step("ByPlan", s.byPlan)
	step("BadAppliesLeaveTheOldVersion", s.badApplies)
	step("ARepeatedApplyKeepsTheGuard", s.repeatedApply)
	step("ByApply", s.byApply)
}

func foreignBuild(version string) build {
	return build{version: version, content: airgaptest.Release(map[bool]string{true: "amd64", false: "arm64"}[runtime.GOARCH == "arm64"], version)}
}

func (s *sixHosts) badPlans(t *testing.T) {
	garbled := s.depot.offer("garbled", s.next, "")
	garbled.sha256 = strings.Repeat("0", 64)
	before := daemons(t, s.hosts()...)
	for says, b := range map[string]build{"its sha256 is": garbled, "and the host is " + runtime.GOARCH: s.depot.offer("foreign", foreignBuild(s.next.version), "")} {
		s.replacePlan(t, executableCommand(b, everyHost))
		equal(t, "the progress", s.awaitPlan(t, v1beta2.ApplyFailed, says).Progress, "0/6")
		s.awaitSettled(t, s.first, s.hosts()...)
		equal(t, "the daemons", daemons(t, s.hosts()...), before)
	}
	for word, says := range map[string]string{"exits": "it ended (exit status 1): this build exits", "sick": "it was not healthy after 20s"} {
		before := strings.Fields(daemons(t, s.hosts()...))
		s.replacePlan(t, executableCommand(s.depot.offer(word, s.standin, "standin:"+word), everyHost, "trialTimeout: 20s"))
		status := s.awaitPlan(t, v1beta2.ApplyFailed, "has returned to "+s.first, says)
		s.awaitSettled(t, s.first, s.hosts()...)
		restarted := slices.DeleteFunc(strings.Fields(daemons(t, s.hosts()...)), func(id string) bool { return slices.Contains(before, id) })
		if len(restarted) != 1 || !strings.HasPrefix(status.Description, restarted[0][:3]) {
			t.Fatalf("the daemons %q have restarted for %s", restarted, status.Description)
		}
	}
	s.hasFormat(t, "1")
}

func (s *sixHosts) hasFormat(t *testing.T, want string) {
	t.Helper()
	for _, h := range s.hosts() {
		migrated, _ := h.ReadFile(dataDir + "/pki/migrated-by")
		equal(t, "the format of "+h.Name(), h.read(t, dataDir+"/atoll-format")+string(migrated), want+"\n"+map[string]string{"2": "/usr/local/bin/k0s"}[want])
	}
}

func (s *sixHosts) byPlan(t *testing.T) {
	archive, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), "probe.tar"))
	must(t, err)
	images := s.depot.offer("probe.tar", build{version: s.next.version, content: archive}, "")
	// It holds the drain of w1 while the test looks, wherever the sample's pods are.
	s.applyYAML(t, `{apiVersion: v1, kind: Pod, metadata: {name: slow, finalizers: [atoll.test/hold]},
  spec: {nodeName: w1, containers: [{name: nginx, image: "atoll.test/nginx:1", imagePullPolicy: Never}]}}`)
	var killed host
	var status v1beta2.PlanStatus
	s.underLoad(t, func() {
		s.replacePlan(t, "{airgapupdate: {"+images.payload()+", workers: {limits: {concurrent: 6}, discovery: {selector: {}}}}}",
			executableCommand(s.depot.offer("next", s.next, ""), everyHost))
		s.awaitPlan(t, v1beta2.SchedulableWait, "draining w1")
		must(t, containing(s.kubectl(t, "get", "plan"), "9/12", "w1"))
		must(t, containing(s.controller.atoll(t, "update", "status"), "c3     controller   "+s.next.version, "w3     worker       "+s.first, "SignalSent"))
		s.declare(t, "", "--labels=a=b")
		s.desk.fails(t, []string{"apply", "--dry-run"}, "a plan of autopilot is running")
		killed = s.leader(t)
		s.kubectl(t, "patch", "pod", "slow", "--type=merge", "--patch", `{"metadata": {"finalizers": null}}`)
		cut(t, killed)
		status = s.awaitPlan(t, v1beta2.Completed)
	})
	for i, c := range status.Commands {
		equal(t, "a command", fmt.Sprint(c.ID, c.State, c.AirgapUpdate != nil, strings.Count(hostStates(c), "SignalCompleted")), fmt.Sprint(i, v1beta2.Completed, i == 0, 6))
	}
	boot(t, killed)
	killed.awaitBoot(t)
	s.awaitSettled(t, s.next.version, s.hosts()...)
	s.run(t, probePod("from-the-archive", s.workers[2]))
	s.kubectl(t, "delete", "pod", "from-the-archive")
	equal(t, "the kept executable", s.workers[0].sh(t, "/usr/local/bin/.k0s.previous version"), s.first)
	name, path, _ := strings.Cut(status.Backup, ":")
	s.controllers[slices.IndexFunc(s.controllers, func(h host) bool { return h.Name() == name })].sh(t, `gzip -t "$1"`, path)
	s.hasFormat(t, "1")
}

func (s *sixHosts) badApplies(t *testing.T) {
	before := daemons(t, s.hosts()...)
	s.declare(t, "")
	s.desk.fails(t, []string{"apply"}, "the older "+s.first)
	must(t, s.desk.WriteFile("/root/bad", foreignBuild(s.standin.version).content, 0o755))
	s.declare(t, "bad")
	s.desk.fails(t, []string{"apply"}, "the host is "+runtime.GOARCH)
	equal(t, "the daemons", daemons(t, s.hosts()...), before)

	others := daemons(t, s.hosts()[1:]...)
	for word, says := range map[string]string{"exits": "this build exits", "sick": "it was not healthy after 30s"} {
		must(t, s.desk.WriteFile("/root/bad", slices.Concat(s.standin.content, []byte("standin:"+word)), 0o755))
		s.desk.fails(t, []string{"apply", "--default-timeout=30s"}, "c1: "+s.standin.version+" failed its trial", "has returned to "+s.next.version, says)
		s.awaitSettled(t, s.next.version, s.hosts()...)
		equal(t, "the other daemons", daemons(t, s.hosts()[1:]...), others)
	}
	s.hasFormat(t, "1")
}

// repeatedApply finds a controller down, because of the very file that it is to install.
func (s *sixHosts) repeatedApply(t *testing.T) {
	c1 := s.controllers[0]
	must(t, s.desk.WriteFile("/root/bad", slices.Concat(s.standin.content, []byte("standin:mute")), 0o755))
	for _, meanwhile := range []string{"true", "k0s stop"} {
		ctx, kill := context.WithCancel(t.Context())
		first := s.desk.clusterCommand(ctx, "apply")
		must(t, first.Start())
		eventually(t, func() error {
			now, err := c1.status(t)
			return errors.Join(err, unless(now.OnTrial, "c1 is not on trial"))
		})
		kill()
		_ = first.Wait() // It was killed.
		c1.sh(t, meanwhile)
		s.desk.fails(t, []string{"apply", "--default-timeout=30s"}, "c1: "+s.standin.version+" failed its trial", "this build mute")
		s.awaitSettled(t, s.next.version, s.hosts()...)
	}
}

func (s *sixHosts) byApply(t *testing.T) {
	must(t, s.desk.WriteFile("/root/newer", s.standin.content, 0o755))
	s.declare(t, "newer", "--labels=a=b")
	s.underLoad(t, func() {
		ctx, cancel := context.WithTimeout(t.Context(), planPatience)
		defer cancel()
		output, err := s.desk.clusterCommand(ctx, "apply").CombinedOutput()
		t.Log(string(output))
		must(t, errors.Join(err, containing(string(output), "c1: backed up to "+dataDir+"/backups/atoll_", "w1: draining")))
	})
	s.awaitSettled(t, s.standin.version, s.hosts()...)
	// The file that has migrated is the one in place, and not the one on trial.
	s.hasFormat(t, "2")
	equal(t, "a label that came with the update", s.node(t, "w3").Labels["a"], "b")
	s.desk.apply(t, "nothing was changed")
}
