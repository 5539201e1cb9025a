package e2e

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/status"
)

func (a airgap) statusOutput(t *testing.T) {
	awaitHealthy(t, a.controller, a.w1)
	must(t, containing(a.controller.atoll(t, "status"), "Version: v1.37.2+atoll.0\nProcess ID: ", "Role: controller\nWorkloads: false\nSingleNode: false\n", "Health: all is well"))
	must(t, containing(a.w1.atoll(t, "status"), "Role: worker\nWorkloads: true\n", "Kube-api probing successful: true\n"))
	must(t, containing(a.controller.atoll(t, "status", "-o", "yaml"), "podCIDR: 172.20.0.0/16", "DataDir: /var/lib/k0s"))
	must(t, containing(a.controller.atoll(t, "status", "components"), "healthProbes:", "kube-apiserver:"))
	must(t, containing(a.controller.log(t), "default_pull_policy"))

	var s status.Status
	must(t, json.Unmarshal([]byte(a.w1.atoll(t, "status", "-o", "json")), &s))
	equal(t, "the worker's arguments", fmt.Sprint(s.Args[1:]), fmt.Sprint(a.w1.DaemonArgs()))
	equal(t, "a worker's lack of a config", s.ClusterConfig == nil && s.Pid > 0, true)
	a.outsider.refuses(t, []string{"status"}, "not running")
}

func (a airgap) secondDaemon(t *testing.T) {
	a.controller.refuses(t, []string{"controller"}, "already running")
	a.controller.refuses(t, []string{"controller", "--data-dir=/var/lib/second"}, "already running")
	a.w1.refuses(t, []string{"worker"}, "already running")
	a.w1.refuses(t, []string{"reset"}, "running")
	awaitHealthy(t, a.controller, a.w1)
}

// killAndAwait kills a supervised process, and waits until another has taken its place and works.
func (h host) killAndAwait(t *testing.T, name string) {
	t.Helper()
	old, err := h.process(name)
	must(t, err)
	must(t, syscall.Kill(old.PID, syscall.SIGKILL))
	eventually(t, func() error {
		now, err := h.process(name)
		if err == nil && now.PID == old.PID {
			return fmt.Errorf("%s has not ended", name)
		}
		return err
	})
	awaitHealthy(t, h)
	history, err := status.Components(t.Context(), h.Path("/run/k0s/status.sock"), 1)
	must(t, err)
	must(t, containing(fmt.Sprint(history.Events[name]), "signal: killed"))
}

// settledWorkload waits until the pods that earlier parts deleted are gone, and returns the processes of the rest.
func (a airgap) settledWorkload(t *testing.T) (processes map[int]string) {
	t.Helper()
	eventually(t, func() error {
		pods, err := a.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
		processes = workload(t, a.w1, a.w2)
		if sandboxes := strings.Count(fmt.Sprint(processes), "/pause"); err == nil && sandboxes != len(pods.Items) {
			return fmt.Errorf("there are %d sandboxes for %d pods", sandboxes, len(pods.Items))
		}
		return err
	})
	return processes
}

// checkWhole has every component do its job once: a scaled Deployment needs them all.
func (a airgap) checkWhole(t *testing.T) {
	t.Helper()
	name := strings.ToLower(path.Base(t.Name()))
	a.kubectl(t, "create", "deployment", name, "--image", probeImage, "--replicas=2")
	a.kubectl(t, "rollout", "status", "deployment/"+name, "--timeout", patience.String())
	a.kubectl(t, "delete", "deployment", name, "--cascade=foreground")
	a.outsider.awaitPage(t, a.w1.url(30080, "/"), "atoll")
	a.awaitFetch(t, "one", "http://web/", "200 ")
	a.awaitLogs(t, "one")
	if restarts := a.kubectl(t, "get", "pods", "-o", "jsonpath={.items[*].status.containerStatuses[*].restartCount}"); strings.Trim(restarts, "0 ") != "" {
		t.Fatalf("the restart counts are %s", restarts)
	}
}

func (a airgap) processesReturn(t *testing.T) {
	before := a.settledWorkload(t)
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		a.controller.killAndAwait(t, name)
	}
	for _, name := range []string{"containerd", "kubelet", "node-services"} {
		a.w1.killAndAwait(t, name)
	}
	a.checkWhole(t)
	a.settledWorkload(t)
	sameWorkload(t, before, a.w1, a.w2)
}

func (a airgap) daemonsRestart(t *testing.T) {
	before := a.settledWorkload(t)
	// As k0sctl does after a join.
	a.w1.write(t, tokenFile, "# overwritten by k0sctl after join\n")
	a.controller.restart(t)
	a.w1.restart(t)
	awaitHealthy(t, a.controller, a.w1)

	for _, h := range []host{a.controller, a.w2} {
		must(t, h.KillDaemon(t.Context()))
		h.start(t, h.DaemonArgs()...)
	}
	awaitHealthy(t, a.controller, a.w1, a.w2)
	a.checkWhole(t)
	a.settledWorkload(t)
	sameWorkload(t, before, a.w1, a.w2)
}

func (a airgap) workerOutlivesItsController(t *testing.T) {
	before := a.settledWorkload(t)
	must(t, a.controller.Stop())
	a.w1.restart(t)
	report := a.w1.awaitStatus(t, "Kube-api probing successful: false", "cannot reach the API; running pods go on", a.controller.Address().String())
	if strings.Contains(report, "tunnel") || strings.Contains(report, "pod-network") {
		t.Errorf("status lists symptoms beside their cause:\n%s", report)
	}
	must(t, a.outsider.hasPage(a.w1.url(30080, "/"), "atoll"))

	must(t, a.controller.Start(t.Context()))
	awaitHealthy(t, a.controller, a.w1, a.w2)
	a.awaitFetch(t, "one", "http://web/", "200 ")
	sameWorkload(t, before, a.w1, a.w2)
}
