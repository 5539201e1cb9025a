package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/swap"
)

// troubled is a controller and two workers that have no init system to restart a daemon.
type troubled struct {
	cluster
	site          site
	w1, w2        host
	depot         depot
	first         string
	next, standin build
}

func TestUpdateFailures(t *testing.T) {
	t.Parallel()
	s := &troubled{site: newSite(t), standin: laterBuild(t, "standin")}
	c1 := s.site.host(t, lab.HostSpec{Name: "c1"})
	s.w1, s.w2 = s.site.host(t, lab.HostSpec{Name: "w1"}), s.site.host(t, lab.HostSpec{Name: "w2"})
	s.depot, s.first = s.site.host(t, lab.HostSpec{Name: "depot"}).depot(t), strings.TrimSpace(c1.atoll(t, "version"))
	s.next = s.depot.offer("next", laterBuild(t, "next"), "")
	c1.write(t, configFile, "spec: {backup: {disabled: true}, api: {extraArgs: {runtime-config: resource.k8s.io/v1beta1=true}}}")
	s.cluster = found(t, c1, "controller")
	s.join(t, s.w1, s.w2)
	s.deployWeb(t)

	step := steps(t)
	step("RefusedBeforeAnyChange", s.refusals)
	step("ANodeDirectsNoOther", s.nodeCredentials)
	step("ABudgetEndsTheDrain", s.budget)
	step("AWorkerReturnsByItself", s.workerReturns)
	step("AnOutageIsNoVerdict", s.outage)
	step("KilledAtEachStep", s.killedAtEachStep)
	step("ARestoreStopsThePlan", s.restore)
}

func (s *troubled) refusals(t *testing.T) {
	before := daemons(t, s.controller, s.w1, s.w2)
	s.applyYAML(t, planYAML("mine", executableCommand(s.next, everyHost)))
	eventually(t, func() error {
		return containing(s.kubectl(t, "get", "plan", "mine"), "only the plan named autopilot runs")
	})
	s.applyYAML(t, "{apiVersion: resource.k8s.io/v1beta1, kind: DeviceClass, metadata: {name: old}, spec: {}}")
	s.applyYAML(t, "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: current}, spec: {}}")
	claiming := func(version string) string {
		return executableCommand(build{version: version, url: s.next.url}, everyHost)
	}
	imposter := func(name string, content []byte) string {
		return executableCommand(s.depot.offer(name, build{version: s.next.version, content: content}, ""), everyHost)
	}
	for _, c := range []struct {
		command string
		state   v1beta2.State
		says    string
	}{
		{executableCommand(s.next, onlyWorkers("w1", "w9")), v1beta2.IncompleteTargets, "w9: the cluster has no such Node"},
		{strings.Replace(claiming(s.next.version), "linux-", "plan9-", 1), v1beta2.IncompleteTargets, "no file for its platform"},
		{claiming("v1.37.1+k0s.0"), v1beta2.Warning, "never installed"},
		{claiming("v1.36.0+atoll.0"), v1beta2.Warning, "the older v1.36.0"},
		{claiming("v1.39.0+atoll.0"), v1beta2.Warning, "would skip"},
		{claiming("v1.38.0+atoll.0"), v1beta2.Warning, "deviceclasses of resource.k8s.io/v1beta1 (1, such as old)"},
		{claiming(s.standin.version), v1beta2.ApplyFailed, "is " + s.next.version + " and not " + s.standin.version},
		{imposter("k0s", airgaptest.Executable("github.com/k0sproject/k0s", "amd64", "v1.37.2")), v1beta2.ApplyFailed, "github.com/k0sproject/k0s and not atoll"},
		{executableCommand(s.depot.offer("dead", s.standin, "standin:dead"), onlyWorkers("w1")), v1beta2.ApplyFailed, "does not run here"},
		// The first command is sound, and waits for the files of the second.
		{executableCommand(s.next, onlyWorkers("w1")) + ", {airgapupdate: {" + s.depot.offer("cut.tar", build{version: "1", content: []byte("cut")}, "").payload() +
			", workers: {discovery: {static: {nodes: [w2]}}}}}", v1beta2.ApplyFailed, "the image archive is not whole"},
	} {
		s.replacePlan(t, c.command)
		s.awaitPlan(t, c.state, c.says)
	}
	s.awaitSettled(t, s.first, s.controller, s.w1, s.w2)
	equal(t, "the daemons", daemons(t, s.controller, s.w1, s.w2), before)
}

func (s *troubled) nodeCredentials(t *testing.T) {
	file := func(name string) []byte { return []byte(s.w1.read(t, dataDir+"/pki/"+name)) }
	stolen := clientFor(t, &rest.Config{
		Host: "https://" + s.controller.Address().String() + ":6443", Dial: s.w1.DialContext,
		TLSClientConfig: rest.TLSClientConfig{CAData: file("ca.crt"), CertData: file("node/client.crt"), KeyData: file("node/node.key")},
	})
	ctx, orders, api := t.Context(), stolen.CoreV1().ConfigMaps(metav1.NamespaceSystem), stolen.CoreV1().RESTClient()
	named := func(name string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	annotation := []byte(`{"metadata":{"annotations":{"atoll.dev/update":"{}"}}}`)
	const group = "/apis/autopilot.k0sproject.io/v1beta2/"
	for what, err := range map[string]error{
		"write its own order":        errorOf(orders.Create(ctx, named("atoll-update.w1"), metav1.CreateOptions{})),
		"write another's order":      errorOf(orders.Create(ctx, named("atoll-update.w2"), metav1.CreateOptions{})),
		"change a controller's":      errorOf(orders.Update(ctx, named("atoll-controller-update.c1"), metav1.UpdateOptions{})),
		"read another's order":       errorOf(orders.Get(ctx, "atoll-update.w2", metav1.GetOptions{})),
		"report for another":         errorOf(stolen.CoreV1().Nodes().Patch(ctx, "w2", types.MergePatchType, annotation, metav1.PatchOptions{})),
		"report for a controller":    api.Patch(types.MergePatchType).AbsPath(group + "controlnodes/c1").Body(annotation).Do(ctx).Error(),
		"change the plan":            api.Patch(types.MergePatchType).AbsPath(planPath + "/status").Body(annotation).Do(ctx).Error(),
		"write a plan":               api.Post().AbsPath(group + "plans").Body([]byte("{}")).Do(ctx).Error(),
		"write a source for updates": api.Post().AbsPath(group + "updateconfigs").Body([]byte("{}")).Do(ctx).Error(),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("a node that tries to %s gets %v", what, err)
		}
	}
	if _, err := orders.Get(ctx, "atoll-update.w1", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("a node that asks for its own order gets %v", err)
	}
}

func (s *troubled) budget(t *testing.T) {
	s.kubectl(t, "create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=2")
	node := s.kubectl(t, "get", "pods", "-l", "app=web", "-o", "jsonpath={.items[0].spec.nodeName}")
	pods, before := workload(t, s.w1, s.w2), daemons(t, s.w1, s.w2)
	s.replacePlan(t, executableCommand(s.next, onlyWorkers(node), "drainTimeout: 3s"))
	s.awaitPlan(t, v1beta2.ApplyFailed, "the drain did not end within 3s (drainTimeout)", "the pod default/web-", "disruption budget web")
	s.awaitSettled(t, s.first, s.w1, s.w2)
	sameWorkload(t, pods, s.w1, s.w2)
	equal(t, "the daemons", daemons(t, s.w1, s.w2), before)
	s.kubectl(t, "delete", "poddisruptionbudget", "web")
}

func (s *troubled) workerReturns(t *testing.T) {
	pods, other := workload(t, s.w1, s.w2), daemons(t, s.w2)
	for word, says := range map[string]string{"exits": "this build exits", "sick": "kubelet: stopped (exit status 1)"} {
		s.replacePlan(t, executableCommand(s.depot.offer(word, s.standin, "standin:"+word), onlyWorkers("w1", "w2"), "skipDrain: true, trialTimeout: 10s"))
		equal(t, "the hosts", hostStates(s.awaitPlan(t, v1beta2.ApplyFailed, says).Commands[0]), "w1:SignalApplyFailed w2:SignalPending")
		s.awaitSettled(t, s.first, s.w1, s.w2)
		s.w1.awaitStatus(t, "Warnings:", s.standin.version+" failed its trial")
		must(t, containing(s.w1.atoll(t, "update", "status"), says))
		equal(t, "the format", s.w1.read(t, dataDir+"/atoll-format"), "1\n")
	}
	sameWorkload(t, pods, s.w1, s.w2)
	equal(t, "the other daemon", daemons(t, s.w2), other)
}

func (s *troubled) outage(t *testing.T) {
	const limit = 15 * time.Second
	pods := workload(t, s.w1)
	s.replacePlan(t, executableCommand(s.next, onlyWorkers("w1"), "skipDrain: true, trialTimeout: "+limit.String()))
	eventually(t, func() error { return unless(s.w1.executable().Last().Verdict == swap.Pending, "w1 is not on trial") })
	lift := s.w1.partFrom(t, s.controller)
	eventually(t, func() error {
		now, _ := s.w1.status(t)
		equal(t, "the verdict", s.w1.executable().Last().Verdict, swap.Pending)
		for _, warning := range now.Warnings {
			if warning.Component == "update" && now.OnTrial && time.Since(warning.Since) > 2*limit {
				return nil
			}
		}
		return fmt.Errorf("the outage has not outlasted the limit: %v", now.Warnings)
	})
	lift()
	s.awaitPlan(t, v1beta2.Completed)
	s.awaitSettled(t, s.next.version, s.w1)
	sameWorkload(t, pods, s.w1)
}

// cutPowerAt kills w2 the moment that a file beside its executable gets a name, and boots it again.
// It returns what the executable's directory held in between.
func (s *troubled) cutPowerAt(t *testing.T, pattern string, when func() bool, begin func()) string {
	watcher, err := fsnotify.NewWatcher()
	must(t, err)
	defer watcher.Close()
	dir := filepath.Dir(string(s.w2.executable()))
	must(t, watcher.Add(dir))
	// It is also the guard.
	daemon, err := s.w2.process("/usr/local/bin/atoll")
	must(t, err)
	go begin()
	for deadline, seen := time.After(patience), false; !seen; {
		select {
		case event := <-watcher.Events:
			matches, _ := filepath.Match(pattern, filepath.Base(event.Name))
			seen = matches && event.Has(fsnotify.Create) && when()
		case <-deadline:
			t.Fatalf("no file %s has come", pattern)
		}
	}
	must(t, syscall.Kill(daemon.PID, syscall.SIGKILL))
	entries, err := os.ReadDir(dir)
	state := fmt.Sprint(entries, " ", s.w2.executable().Last().Verdict)
	must(t, err)
	cut(t, s.w2)
	boot(t, s.w2)
	return state
}

// killedAtEachStep updates w2 anew for each step. The unit tests of the swap stop it between its steps exactly; here the kill is a moment late.
func (s *troubled) killedAtEachStep(t *testing.T) {
	always := func() bool { return true }
	record := func(verdict swap.Verdict, starts int) func() bool {
		return func() bool { r := s.w2.executable().Last(); return r.Verdict == verdict && r.Starts >= starts }
	}
	versions := map[string]bool{}
	for i, step := range []struct {
		name, file string
		when       func() bool
	}{
		{"while it downloads", ".atoll.plan.*.part", always},
		{"once the file is staged", ".atoll.plan.*.0", always},
		{"once it is the candidate", ".atoll.trial", always},
		{"once the trial is recorded", ".atoll.update", record(swap.Pending, 0)},
		{"as the trial starts", ".atoll.update", record(swap.Pending, 1)},
		{"once the old file is kept", ".atoll.previous", always},
		{"once the new file is in place", "atoll", always},
		{"once that is recorded", ".atoll.update", record(swap.Committed, 0)},
	} {
		// Each update is to a file that the host does not have.
		target := s.depot.offer(fmt.Sprint("step", i), s.next, fmt.Sprint("step", i))
		s.kubectl(t, "delete", "plan", "autopilot")
		s.controller.write(t, "/tmp/plan.yaml", planYAML("autopilot", executableCommand(target, onlyWorkers("w2"), "forceupdate: true, skipDrain: true")))
		state := s.cutPowerAt(t, step.file, step.when, func() { _, _ = s.controller.try(t, "kubectl", "apply", "-f", "/tmp/plan.yaml") })
		now := strings.TrimSpace(s.w2.atoll(t, "version"))
		t.Logf("killed %s, with %s; its file is %s", step.name, state, now)
		versions[now] = true
		s.awaitPlan(t, v1beta2.Completed)
		s.awaitSettled(t, s.next.version, s.w2)
		equal(t, "the file's checksum", s.w2.executable().Last().SHA256, target.sha256)
		must(t, unless(strings.HasSuffix(s.w2.read(t, "/usr/local/bin/atoll"), fmt.Sprint("step", i)), "w2 has another file"))
	}
	must(t, unless(len(versions) == 2 && versions[s.first] && versions[s.next.version], "the host came back with %v", versions))
}

func (s *troubled) restore(t *testing.T) {
	s.kubectl(t, "cordon", "w2")
	s.replacePlan(t, executableCommand(s.next, "targets: {controllers: "+allOfThem+", workers: {discovery: {static: {nodes: [w2]}}}}", "forceupdate: true"))
	status := s.awaitPlan(t, v1beta2.Completed)
	equal(t, "the pods on w2", s.kubectl(t, "get", "pods", "--field-selector=spec.nodeName=w2", "-o", "name"), "")
	equal(t, "whether the administrator's cordon stays", s.node(t, "w2").Spec.Unschedulable, true)
	s.kubectl(t, "uncordon", "w2")
	s.awaitSettled(t, s.next.version, s.controller, s.w1, s.w2)
	archive := s.controller.read(t, strings.TrimPrefix(status.Backup, "c1:"))
	cut(t, s.controller, s.w1, s.w2)
	c2 := s.site.host(t, lab.HostSpec{Name: "c2"})
	c2.write(t, "/tmp/backup.tar.gz", archive)
	c2.atoll(t, "restore", "/tmp/backup.tar.gz", "--config-out", configFile)
	restored := foundWithout(t, "w1", c2, "controller")
	restored.awaitPlan(t, v1beta2.ApplyFailed, "restored from a backup")
	if orders := restored.kubectl(t, "get", "configmaps", "-n", "kube-system", "-o", "name"); strings.Contains(orders, "update.") {
		t.Fatal("an order is left among", orders)
	}
}
