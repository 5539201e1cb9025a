package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"atoll.dev/atoll/internal/controlplane/clusterconfig"
)

func (k *trio) object(t *testing.T) string {
	t.Helper()
	return k.controller.kc(t, "", "-n", "kube-system", "get", "clusterconfig", "k0s", "-o", "yaml")
}

// patch changes the object's spec, and waits until the three controllers each give the reason, with all the parts in their message.
func (k *trio) patch(t *testing.T, spec, reason string, parts ...string) {
	t.Helper()
	patched := k.controller.kc(t, "", "-n", "kube-system", "patch", "clusterconfig", "k0s", "--type=merge", "-p", "spec: "+spec, "-o", "json")
	k.awaitVerdicts(t, patched, reason, parts...)
}

func (k *trio) awaitVerdicts(t *testing.T, objectJSON, reason string, parts ...string) {
	t.Helper()
	object := fromJSON[unstructured.Unstructured](t, objectJSON)
	verdicts := map[string]string{}
	eventually(t, func() error {
		events, err := k.CoreV1().Events(clusterconfig.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: clusterconfig.EventSelector})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			if event.InvolvedObject.UID == object.GetUID() && event.Annotations[clusterconfig.GenerationAnnotation] == fmt.Sprint(object.GetGeneration()) {
				verdicts[event.Source.Host] = event.Reason + ": " + event.Message
			}
		}
		if len(verdicts) < 3 {
			return fmt.Errorf("the verdicts on generation %d are %q", object.GetGeneration(), verdicts)
		}
		return nil
	})
	for _, verdict := range verdicts {
		must(t, containing(verdict, append(parts, reason+": ")...))
	}
}

// children maps the daemons' children to their process IDs, by host and name.
func children(hosts ...host) map[string]int {
	found := map[string]int{}
	for _, h := range hosts {
		for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "containerd", "kubelet", "node-services"} {
			if p, err := h.process(name); err == nil {
				found[h.Name()+"/"+name] = p.PID
			}
		}
	}
	return found
}

func wantRestarted(t *testing.T, before, now map[string]int, want ...string) {
	t.Helper()
	restarted := slices.DeleteFunc(slices.Sorted(maps.Keys(now)), func(name string) bool { return now[name] == before[name] })
	equal(t, "the number of children", len(now), len(before))
	equal(t, "what was restarted", fmt.Sprint(restarted), fmt.Sprint(want))
}

func (h host) runsWith(t *testing.T, child string, parts ...string) {
	t.Helper()
	p, err := h.process(child)
	must(t, err)
	must(t, containing(strings.Join(p.Args, " "), parts...))
}

func (k *trio) awaitMaxPods(t *testing.T, want int64) {
	t.Helper()
	eventually(t, func() error {
		if got := k.node(t, "w1").Status.Capacity.Pods().Value(); got != want {
			return fmt.Errorf("the worker takes %d pods, want %d", got, want)
		}
		return nil
	})
}

func (k *trio) objectIsSeeded(t *testing.T) {
	object := k.object(t)
	must(t, containing(object, "podCIDR: 172.20.0.0/16", "maxPods: 17"))
	if local := regexp.MustCompile(`(?m)^ +(api|storage|installConfig|serviceCIDR|clusterDomain):`).FindString(object); local != "" {
		t.Fatalf("%q is in the object:\n%s", local, object)
	}
	k.awaitMaxPods(t, 17)
	must(t, containing(k.c2.log(t), "in this controller's file are not used"))
	for _, listing := range []string{
		k.c1.kc(t, "", "-n", "kube-system", "get", "event", "--field-selector", "involvedObject.name=k0s"),
		k.c2.atoll(t, "config", "status", inK0sDir), k.c2.atoll(t, "config", "status", "-o", "yaml"),
	} {
		must(t, containing(listing, "SuccessfulReconcile", "c1 runs with generation 1", "c3 runs with generation 1"))
	}
	equal(t, "the number of events", len(fromJSON[corev1.EventList](t, k.c3.atoll(t, "config", "status", "-o", "json")).Items), 3)
	k.w1.refuses(t, []string{"config", "edit"}, "this host is a worker")
}

// edit runs `config edit` with sed for an editor.
func (h host) edit(t *testing.T, script string) (string, error) {
	t.Helper()
	if _, err := h.ReadFile("/usr/local/bin/sed"); err != nil {
		path, err := exec.LookPath("sed")
		must(t, err)
		sed, err := os.ReadFile(path)
		must(t, errors.Join(err, h.WriteFile("/usr/local/bin/sed", sed, 0o755)))
		h.lendPrograms(t)
	}
	h.write(t, "/tmp/edit.sed", script)
	cmd := h.Command(t.Context(), "k0s", "config", "edit", inK0sDir)
	cmd.Env = append(cmd.Env, "EDITOR=sed -i -f /tmp/edit.sed")
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (k *trio) changeRestartsOnlyWhatItTouches(t *testing.T) {
	pods, before := workload(t, k.w1), children(k.c1, k.c2, k.c3, k.w1)
	changed := strings.Replace(k.object(t), "\nspec:\n", "\nspec:\n  scheduler: {extraArgs: {kube-api-burst: '77'}}\n", 1)
	k.awaitVerdicts(t, k.c1.kc(t, changed, "apply", "-n", "kube-system", "-f", "-", "-o", "json"), clusterconfig.ReasonSuccess)
	wantRestarted(t, before, children(k.c1, k.c2, k.c3, k.w1), "c1/kube-scheduler", "c2/kube-scheduler", "c3/kube-scheduler")
	k.c3.runsWith(t, "kube-scheduler", "--kube-api-burst=77")

	before = children(k.c1, k.c2, k.c3)
	output, err := k.c2.edit(t, "s/maxPods: 17/maxPods: 23/")
	must(t, errors.Join(containing(output, "c2 runs with generation 3"), err))
	k.awaitMaxPods(t, 23)
	wantRestarted(t, before, children(k.c1, k.c2, k.c3))
	sameWorkload(t, pods, k.w1)
}

func (k *trio) featureGatesAndTunnelPort(t *testing.T) {
	pods, before := workload(t, k.w1), children(k.c1, k.c2, k.c3, k.w1)
	const gate = "ContextualLogging"
	k.patch(t, "{konnectivity: {agentPort: 8200}, featureGates: [{name: "+gate+", enabled: false, components: [kube-apiserver]}]}", clusterconfig.ReasonSuccess)
	wantRestarted(t, before, children(k.c1, k.c2, k.c3, k.w1), "c1/kube-apiserver", "c2/kube-apiserver", "c3/kube-apiserver")
	k.c2.runsWith(t, "kube-apiserver", "--feature-gates="+gate+"=false")
	eventually(t, func() error {
		profile := k.w1.read(t, k0sDir+"/worker-profile.yaml")
		return containing(profile, k.c1.Address().String()+":8200", k.c2.Address().String()+":8200", k.c3.Address().String()+":8200")
	})
	k.awaitLogs(t, "one")
	sameWorkload(t, pods, k.w1)
}

// wrongObjects leaves the object wrong, for the controller that joins later.
func (k *trio) wrongObjects(t *testing.T) {
	before, worker := children(k.c1, k.c2, k.c3, k.w1), children(k.w1)
	for _, wrong := range []struct{ spec, message string }{
		{"{network: {podCIDR: 172.30.0.0/16}}", "spec.network.podCIDR: cannot change"},
		{"{network: {podCIDR: 172.20.0.0/16, clusterDomain: site.internal}}", "spec.network.clusterDomain: is set in each controller's own file"},
		{"{network: {clusterDomain: null, kuberouter: {peerRouterIPs: 192.0.2.1}}}", "BGP"},
		{"{network: {kuberouter: {peerRouterIPs: null}}, featureGates: [{name: NoSuchGate, enabled: true, components: [kubelet]}]}", "unrecognized feature gate: NoSuchGate"},
		{"{featureGates: [{name: ContextualLogging, enabled: false, components: [kube-apiserver]}], scheduler: {rawArgs: [--typo]}}", "unknown flag: --typo"},
	} {
		k.patch(t, wrong.spec, clusterconfig.ReasonFailure, wrong.message)
	}
	wantRestarted(t, before, children(k.c1, k.c2, k.c3, k.w1))

	// This one shows only when the scheduler starts, and the worker's part of it must not get out.
	k.patch(t, "{scheduler: {rawArgs: [--config=/no/such/file]}, workerProfiles: [{name: small, values: {maxPods: 5}}]}",
		clusterconfig.ReasonFailure, "kube-scheduler does not start with these settings", "/no/such/file")
	k.c1.awaitStatus(t, "dynamic-config", "keeps the last good settings", "/no/such/file")
	if scheduler, err := k.c1.process("kube-scheduler"); err != nil || slices.Contains(scheduler.Args, "--config=/no/such/file") {
		t.Fatalf("the scheduler is not back: %v %v", scheduler.Args, err)
	}

	output, err := k.c2.edit(t, "s/^  workerProfiles:/  workerProfils:/")
	equal(t, "a failure of `config edit`", err != nil, true)
	must(t, containing(output, `did you mean "workerProfiles"?`, "keeps the last good settings"))
	k.c2.restart(t)
	k.awaitLastGoodSettings(t, k.c2)
	wantRestarted(t, worker, children(k.w1))
}

func (k *trio) awaitLastGoodSettings(t *testing.T, controller host) {
	t.Helper()
	controller.awaitStatus(t, "keeps the last good settings", "spec.workerProfils: unknown key")
	controller.runsWith(t, "kube-scheduler", "--kube-api-burst=77")
	controller.runsWith(t, "kube-apiserver", "--feature-gates=ContextualLogging=false")
}

func (k *trio) deletedObjectReturns(t *testing.T) {
	k.c1.kc(t, "", "-n", "kube-system", "delete", "clusterconfig", "k0s", "--wait=false")
	awaitHealthy(t, k.c1, k.c2, k.c3)
	must(t, containing(k.object(t), "maxPods: 23", `kube-api-burst: "77"`, "agentPort: 8200"))
	k.awaitMaxPods(t, 23)

	k.c1.kc(t, "{apiVersion: k0s.k0sproject.io/v1beta1, kind: ClusterConfig, metadata: {name: k0s}, spec: {}}", "apply", "-f", "-")
	k.c2.awaitStatus(t, "the ClusterConfig default/k0s has no effect")
	k.c1.kc(t, "", "delete", "clusterconfig", "k0s")
}

func (k *trio) disagreementIsReported(t *testing.T) {
	k.c3.stop(t)
	k.c3.start(t, "controller", inK0sDir)
	for _, c := range []host{k.c1, k.c3} {
		c.awaitStatus(t, dynamicFlag+" is given to c1, c2 but not to c3")
	}
	k.c3.refuses(t, []string{"config", "edit"}, "runs without "+dynamicFlag, configFile)
}
