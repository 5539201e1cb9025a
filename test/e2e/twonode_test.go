package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/test/figures"
)

const (
	outageProbes   = 18
	outageInterval = 5 * time.Second
)

// twoNodeSite is the life of a small air-gapped site, from its first apply to the loss of its controller.
type twoNodeSite struct {
	cluster
	site   site
	desk   desk
	w1, w2 host
	file   string
	// timed runs the part of a step that the benchmark reports.
	timed func(name string, step func())
}

// TestTwoNodeSite runs with testdata/two-node.k0sctl.yaml as it is, and without its onlyBindToAddress.
func TestTwoNodeSite(t *testing.T) {
	t.Parallel()
	for name, onlyBind := range map[string]bool{"OnlyBindToAddress": true, "AllAddresses": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTwoNodeSite(t, onlyBind, func(_ string, step func()) { step() })
			s.apply(t)
			s.applyAgain(t)
			s.outage(t)
			if !onlyBind {
				s.workerRestartsDuringAnOutage(t)
			}
			s.addWorker(t)
			s.removeFirstWorker(t)
			s.backUp(t)
			if onlyBind {
				s.restore(t, "192.0.2.6")
			} else {
				s.restore(t, "192.0.2.3")
			}
		})
	}
}

// BenchmarkTwoNodeSite reports the seconds that each step takes.
func BenchmarkTwoNodeSite(b *testing.B) {
	table := newTable(b, "A site over SSH")
	for range rounds(b) {
		s := newTwoNodeSite(b, true, func(name string, step func()) {
			started := time.Now()
			step()
			table.Add(figures.Figure{Name: name, Unit: "s"}, "two nodes", time.Since(started).Seconds())
		})
		s.apply(b)
		s.applyAgain(b)
		s.outage(b)
		s.addWorker(b)
		s.removeFirstWorker(b)
		s.backUp(b)
		s.restore(b, "192.0.2.6")
		must(b, s.site.Down())
	}
}

func newTwoNodeSite(t testing.TB, onlyBind bool, timed func(string, func())) *twoNodeSite {
	s := &twoNodeSite{site: newSite(t), timed: timed}
	s.desk = s.site.desk(t)
	s.controller, s.w1 = s.site.machine(t, machineSpec("vm1", "192.0.2.3")), s.site.machine(t, machineSpec("vm2", "192.0.2.4"))
	s.desk.sh(t, `mkdir -p /opt/airgap/bin; ln -s /usr/local/bin/atoll "$1"`, "/opt/airgap/bin/k0s-v1.37.1+k0s.0-amd64")
	s.desk.carry(t, "probe.tar", "/opt/airgap/images/k0s-airgap-bundle-v1.37.1+k0s.0-linux-amd64.tar")
	s.desk.carry(t, "nginx.tar", "/opt/airgap/images/apps-bundle.tar")
	file, err := os.ReadFile("testdata/two-node.k0sctl.yaml")
	must(t, err)
	s.file = string(file)
	if args := kubeletArgsForThisDisk(t, s.w1); args != "" {
		s.edit(t, "[--kubelet-extra-args=--node-ip=192.0.2.4]", `["--kubelet-extra-args=--node-ip=192.0.2.4`+args+`"]`)
	}
	if !onlyBind {
		s.edit(t, "        api: {onlyBindToAddress: true}\n", "")
	}
	s.desk.write(t, clusterFile, s.file)
	return s
}

func (s *twoNodeSite) edit(t testing.TB, old, replacement string) {
	t.Helper()
	must(t, containing(s.file, old))
	s.file = strings.ReplaceAll(s.file, old, replacement)
	s.desk.write(t, clusterFile, s.file)
}

func (s *twoNodeSite) nginxOn(w host) error { return s.desk.hasPage(w.url(30080, "/"), "web-") }

func (s *twoNodeSite) mustBeReady(t testing.TB, name string) {
	t.Helper()
	if !slices.ContainsFunc(s.node(t, name).Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		t.Fatalf("apply has returned, but %s is not Ready", name)
	}
}

func (s *twoNodeSite) apply(t testing.TB) {
	s.timed("First `apply`, until nginx answers", func() {
		s.desk.says(t, []string{"apply", "--kubeconfig-out", "admin.conf"}, "v1.37.1+k0s.0", "worker01: Ready", "tolerates no failed controller")
		s.Interface = s.desk.client(t, s.desk.read(t, "/root/admin.conf"))
		s.mustBeReady(t, "worker01")
		s.deployWeb(t)
		eventually(t, func() error { return s.nginxOn(s.w1) })
	})
	equal(t, "the worker's address", s.kubectl(t, "get", "node", "worker01", "-o", `jsonpath={.status.addresses[?(@.type=="InternalIP")].address}`), "192.0.2.4")
	equal(t, "the API's endpoints", s.kubectl(t, "get", "endpointslice", "kubernetes", "-o", "jsonpath={.endpoints[*].addresses[*]}"), "192.0.2.3")
	equal(t, "the tokens that are left", s.controller.atoll(t, "token", "list"), "No k0s join tokens found\n")
	equal(t, "the mode of the kubeconfig", s.desk.sh(t, "stat -c %a /root/admin.conf"), "600")
	s.run(t, probePod("resolver", s.w1, func(pod *corev1.Pod) { pod.Spec.NodeName = "worker01" }))
	awaitHealthy(t, s.controller, s.w1)
}

func (s *twoNodeSite) applyAgain(t testing.TB) {
	check := untouched(t, s.controller, s.w1)
	s.timed("`apply` again", func() { s.desk.apply(t, "nothing was changed") })
	check()
}

func (s *twoNodeSite) askAPI(t testing.TB) error {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := s.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	return err
}

// nginxMasters returns the first process of each nginx container on a host.
func nginxMasters(t testing.TB, h host) []int {
	processes := workload(t, h)
	maps.DeleteFunc(processes, func(_ int, command string) bool { return !strings.HasPrefix(command, "nginx: master") })
	return slices.Sorted(maps.Keys(processes))
}

func (s *twoNodeSite) outage(t testing.TB) {
	byName := s.podURL(t, "resolver", "/get?url=http://web")
	s.w1.awaitPage(t, byName, "web-")
	masters := nginxMasters(t, s.w1)
	equal(t, "the number of nginx containers", len(masters), 2)

	s.controller.sh(t, "systemctl stop k0scontroller")
	ticks := time.NewTicker(outageInterval)
	defer ticks.Stop()
	for probe := 1; probe <= outageProbes; probe++ {
		if s.askAPI(t) == nil {
			t.Fatalf("probe %d: the API answers", probe)
		}
		if err := errors.Join(s.nginxOn(s.w1), s.w1.hasPage(byName, "web-")); err != nil {
			t.Fatalf("probe %d: %v", probe, err)
		}
		if probe == outageProbes/3 {
			must(t, syscall.Kill(masters[0], syscall.SIGKILL))
		}
		<-ticks.C
	}
	if now := nginxMasters(t, s.w1); len(now) != 2 || slices.Contains(now, masters[0]) || !slices.Contains(now, masters[1]) {
		t.Fatalf("the nginx containers were %d, the first was killed, and they are %d", masters, now)
	}
	s.timed("API back after `systemctl start`", func() {
		s.controller.sh(t, "systemctl start k0scontroller")
		eventually(t, func() error { return s.askAPI(t) })
	})
	s.awaitRecovery(t)
}

func (s *twoNodeSite) awaitRecovery(t testing.TB) {
	awaitHealthy(t, s.controller, s.w1)
	// These take over only when the leases that they held before have run out.
	since := time.Now()
	for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
		eventually(t, func() error {
			lease, err := s.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), name, metav1.GetOptions{})
			if err == nil && (lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(since)) {
				err = fmt.Errorf("%s does not lead yet", name)
			}
			return err
		})
	}
	t.Logf("all leaders were back %s after the API", time.Since(since).Round(time.Second))
	eventually(t, func() error {
		return containing(s.kubectl(t, "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas} ready"), "2 ready")
	})
}

// workerRestartsDuringAnOutage holds what docs/clusters.md says of that.
func (s *twoNodeSite) workerRestartsDuringAnOutage(t testing.TB) {
	byName := s.podURL(t, "resolver", "/get?url=http://web")
	byAddress := s.podURL(t, "resolver", "/get?url=http://"+s.kubectl(t, "get", "service", "web", "-o", "jsonpath={.spec.clusterIP}"))
	pods := workload(t, s.w1)
	s.controller.sh(t, "systemctl stop k0scontroller")

	s.w1.sh(t, "systemctl restart k0sworker")
	s.w1.awaitStatus(t, "cannot reach the API")
	eventually(t, func() error { _, err := s.w1.process("node-services"); return err })
	sameWorkload(t, pods, s.w1)
	must(t, errors.Join(s.nginxOn(s.w1), s.w1.hasPage(byAddress, "web-")))
	masters := nginxMasters(t, s.w1)
	must(t, syscall.Kill(masters[0], syscall.SIGKILL))
	for range outageProbes / 6 {
		if s.w1.hasPage(byName, "web-") == nil {
			t.Fatal("a restarted worker resolves Service names without the API, which the manual denies")
		}
		<-time.After(outageInterval)
	}
	if now := nginxMasters(t, s.w1); !slices.Equal(now, masters[1:]) {
		t.Fatalf("a restarted worker without the API had the nginx containers %d, the first was killed, and it has %d", masters, now)
	}

	s.w1.reboot(t)
	s.w1.awaitStatus(t, "cannot reach the API")
	eventually(t, func() error { _, err := s.w1.process("kubelet"); return err })
	equal(t, "the number of pod processes after a reboot without the API", len(workload(t, s.w1)), 0)

	s.controller.sh(t, "systemctl start k0scontroller")
	eventually(t, func() error { return s.nginxOn(s.w1) })
	s.awaitFetch(t, "resolver", "http://web", "web-")
	eventually(t, func() error {
		if n := len(nginxMasters(t, s.w1)); n != 2 {
			return fmt.Errorf("%d nginx containers run", n)
		}
		return nil
	})
	s.awaitRecovery(t)
}

func (s *twoNodeSite) addWorker(t testing.TB) {
	s.w2 = s.site.machine(t, machineSpec("vm3", "192.0.2.5"))
	first := s.file[strings.Index(s.file, "  - role: worker"):strings.Index(s.file, "  k0s:\n")]
	s.edit(t, first, first+strings.NewReplacer("192.0.2.4", "192.0.2.5", "worker01", "worker02").Replace(first))
	check := untouched(t, s.controller, s.w1)
	s.timed("Adding a worker", func() { s.desk.apply(t, "worker02: Ready") })
	s.mustBeReady(t, "worker02")
	check()
}

func (s *twoNodeSite) removeFirstWorker(t testing.TB) {
	eventually(t, func() error { return s.nginxOn(s.w2) })
	s.edit(t, "    hostname: worker01\n", "    hostname: worker01\n    reset: true\n")
	stop := s.keepAsking(t, s.w2)
	s.timed("Removing a worker, with its drain", func() { s.desk.apply(t, "worker01: draining", "worker01: removed") })
	s.kubectl(t, "rollout", "status", "deployment/web", "--timeout", patience.String())
	must(t, stop())

	equal(t, "the nodes", s.kubectl(t, "get", "nodes", "-o", "name"), "node/worker02\n")
	equal(t, "the nodes of nginx", s.kubectl(t, "get", "pods", "-l", "app=web", "-o", "jsonpath={.items[*].spec.nodeName}"), "worker02 worker02")
	blank(t, s.w1)
	s.desk.changesNothing(t, s.controller, s.w1, s.w2)
}

// keepAsking fetches the page from a worker many times a second. stop returns the failures.
func (s *twoNodeSite) keepAsking(t testing.TB, w host) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		var failures []error
		for asked := 1; ; asked++ {
			if err := s.nginxOn(w); err != nil {
				failures = append(failures, fmt.Errorf("request %d, at %s: %w", asked, time.Now().Format(time.StampMilli), err))
			}
			select {
			case <-ctx.Done():
				result <- errors.Join(failures...)
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() error {
		cancel()
		return <-result
	}
}

func (s *twoNodeSite) backUp(t testing.TB) {
	s.kubectl(t, "create", "secret", "generic", "till", "--from-literal=pin=4711")
	s.timed("`backup`", func() { s.desk.says(t, []string{"backup", "-o", "site.tar.gz"}, "volumes is not in the backup") })
	equal(t, "the mode of the backup", s.desk.sh(t, "stat -c %a /root/site.tar.gz"), "600")
}

func (s *twoNodeSite) restore(t testing.TB, address string) {
	pods := workload(t, s.w2)
	must(t, s.controller.Remove())
	s.controller = s.site.machine(t, machineSpec("vm4", address))
	if address == "192.0.2.3" {
		s.desk.fails(t, []string{"apply"}, "ctrl01", "known_hosts")
		s.desk.sh(t, "ssh-keygen -R 192.0.2.3")
	}
	s.edit(t, "192.0.2.3", address)
	s.desk.fails(t, []string{"apply"}, "a cluster exists on worker02", "--restore-from")
	blank(t, s.controller)

	s.timed("`apply --restore-from`, until the worker is back", func() {
		s.desk.says(t, []string{"apply", "--restore-from", "site.tar.gz"}, "restoring the backup")
	})
	must(t, containing(s.w2.atoll(t, "status"), "Kube-api probing successful: true"))
	s.cluster = s.desk.admin(t, s.controller)
	secret, err := s.CoreV1().Secrets(namespace).Get(t.Context(), "till", metav1.GetOptions{})
	must(t, err)
	equal(t, "the Secret", string(secret.Data["pin"]), "4711")
	awaitHealthy(t, s.controller, s.w2)
	must(t, s.nginxOn(s.w2))
	sameWorkload(t, pods, s.w2)

	// The Node was Ready in the backup too; only a new pod shows that the worker takes orders again.
	s.run(t, probePod("after", s.w2, func(pod *corev1.Pod) { pod.Spec.NodeName = "worker02" }))
	s.awaitFetch(t, "after", "http://web", "web-")
	check := untouched(t, s.controller, s.w2)
	s.desk.says(t, []string{"apply", "--restore-from", "site.tar.gz"}, "restored already", "nothing was changed")
	check()
}
