package e2e

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki/token"
)

const (
	// k0sDir is not the default, so that a command which drops --data-dir fails.
	k0sDir      = "/srv/k0s"
	inK0sDir    = "--data-dir=" + k0sDir
	stagedName  = "k0s.tmp.1767225600"
	usedToken   = "# overwritten by k0sctl after join\n"
	dynamicFlag = "--enable-dynamic-config"
	// Under a dynamic config, k0sctl gives only the first controller more than api, network and storage.
	joinerConfig = "spec:\n  network: {podCIDR: 172.20.0.0/16, serviceCIDR: 172.21.0.0/16}\n"
	leaderConfig = joinerConfig + "  workerProfiles: [{name: small, values: {maxPods: 17}}]\n"
)

// trio is three controllers and a worker, on which the executable is named k0s.
type trio struct {
	cluster
	c1, c2, c3, w1 host
}

// TestK0sctlContract types what k0sctl types, on one cluster that grows, changes its config and shrinks.
func TestK0sctlContract(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	k := &trio{c1: s.k0sHost(t, "c1"), c2: s.k0sHost(t, "c2"), c3: s.k0sHost(t, "c3"), w1: s.k0sHost(t, "w1")}
	for _, part := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"BeforeAnythingRuns", k.beforeAnythingRuns},
		{"Leader", k.leader},
		{"Joins", k.joins},
		{"StatusAndReadiness", k.statusAndReadiness},
		{"MemberList", k.memberList},
		{"ObjectIsSeeded", k.objectIsSeeded},
		{"ChangeRestartsOnlyWhatItTouches", k.changeRestartsOnlyWhatItTouches},
		{"FeatureGatesAndTunnelPort", k.featureGatesAndTunnelPort},
		{"WrongObjects", k.wrongObjects},
		{"DeadControllerLeaves", k.deadControllerLeaves},
		{"UnstartedLearnerLeaves", k.unstartedLearnerLeaves},
		{"WipedControllerReturns", k.wipedControllerReturns},
		{"DeletedObjectReturns", k.deletedObjectReturns},
		{"DisagreementIsReported", k.disagreementIsReported},
		{"RemovedWhileStopped", k.removedWhileStopped},
		{"FounderLeavesTheLastOne", k.founderLeavesTheLastOne},
		{"DrainAndReset", k.drainAndReset},
	} {
		// Each part starts from where the one before ended.
		if !t.Run(part.name, part.run) {
			return
		}
	}
}

func (s site) k0sHost(t *testing.T, name string) host {
	t.Helper()
	h := s.host(t, lab.HostSpec{Name: name})
	must(t, h.InMounts(func() error {
		return errors.Join(os.Symlink("atoll", "/usr/local/bin/k0s"), os.Symlink("atoll", "/usr/local/bin/"+stagedName))
	}))
	h.program = "k0s"
	return h
}

// kc runs kubectl with the administrator's kubeconfig if the host has one, and else with the kubelet's.
func (h host) kc(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	kubeconfig := k0sDir + "/pki/admin.conf"
	if _, err := h.ReadFile(kubeconfig); err != nil {
		kubeconfig = k0sDir + "/kubelet.conf"
	}
	var stderr strings.Builder
	cmd := h.Command(t.Context(), append([]string{"k0s", "kubectl"}, args...)...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(cmd.Env, "KUBECONFIG="+kubeconfig), strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("kubectl %s on %s: %v\n%s", args, h.Name(), err, &stderr)
	}
	return string(output)
}

func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (k *trio) beforeAnythingRuns(t *testing.T) {
	staged := k.c1
	staged.program = stagedName
	for _, h := range []host{k.c1, staged} {
		if version := h.atoll(t, "version"); !regexp.MustCompile(`^v1\.\d+\.\d+\+[\w.]+\n$`).MatchString(version) {
			t.Fatalf("%s version prints %q", h.program, version)
		}
		h.refuses(t, []string{"status", "-o", "json"}, "nothing listens")
		h.write(t, "/tmp/new config.yaml", h.atoll(t, "config", "create", inK0sDir))
		h.atoll(t, "config", "validate", "--config=/tmp/new config.yaml")
		h.atoll(t, "config", "validate", "--config=/tmp/new config.yaml", "--feature-gates=IPv6SingleStack=true")
		h.write(t, "/tmp/wrong.yaml", "spec: {api: {port: 70000}}")
		h.refuses(t, []string{"config", "validate", "--config=/tmp/wrong.yaml"}, "spec.api.port")
	}
}

func controllerArgs(more ...string) []string {
	return append([]string{"controller", "--config=" + configFile, inK0sDir, dynamicFlag + "=true"}, more...)
}

func (k *trio) leader(t *testing.T) {
	k.c1.write(t, configFile, leaderConfig)
	k.c1.start(t, controllerArgs()...)
	eventually(t, func() error {
		events, _ := k.c1.try(t, "kubectl", inK0sDir, "-n", "kube-system", "get", "event", "--field-selector", "involvedObject.name=k0s", "-o", "json")
		return containing(events, `"reason": "SuccessfulReconcile"`)
	})
	k.administer(t, k.c1)
	system, err := k.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{})
	must(t, err)
	equal(t, "the cluster's ID", k.c1.kc(t, "", "get", "-n", "kube-system", "namespace", "kube-system", "-o", "template={{.metadata.uid}}"), string(system.UID))
}

// administer connects through one controller, with a kubeconfig that must name no file: the test has none of the host's.
func (k *trio) administer(t *testing.T, controller host) {
	t.Helper()
	awaitHealthy(t, controller)
	k.cluster = cluster{controller, controller.client(t, controller.atoll(t, "kubeconfig", "admin", inK0sDir))}
}

// invite puts a new token on a host, and returns it decoded.
func (k *trio) invite(t *testing.T, h host, role token.Role, expiry string) token.Token {
	t.Helper()
	text := k.controller.atoll(t, "token", "create", "--role", string(role), "--expiry", expiry, inK0sDir)
	h.write(t, tokenFile, text)
	h.write(t, "/tmp/token.kubeconfig", gunzip(t, text))
	kubeconfig, err := clientcmd.Load([]byte(h.read(t, "/tmp/token.kubeconfig")))
	must(t, err)
	equal(t, "the number of users and clusters in the token", len(kubeconfig.AuthInfos)+len(kubeconfig.Clusters), 2)
	var decoded token.Token
	for _, user := range kubeconfig.AuthInfos {
		decoded.Bearer = user.Token
	}
	for _, server := range kubeconfig.Clusters {
		decoded.Server, decoded.CA = server.Server, server.CertificateAuthorityData
	}
	return decoded
}

func gunzip(t *testing.T, encoded string) string {
	t.Helper()
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	must(t, err)
	data, err := io.ReadAll(reader)
	must(t, err)
	return string(data)
}

func (k *trio) joins(t *testing.T) {
	joined := map[host]token.Token{k.w1: k.invite(t, k.w1, token.Worker, "10m0s")}
	must(t, containing(k.w1.kc(t, "", "get", "--raw=/version", "--kubeconfig=/tmp/token.kubeconfig"), `"gitVersion"`))
	probe, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), "probe.tar"))
	must(t, err)
	k.w1.write(t, k0sDir+"/images/probe.tar", string(probe))
	k.w1.start(t, withPods("worker", inK0sDir, "--kubelet-root-dir=/var/lib/kubelet", "--token-file="+tokenFile, "--profile=small")...)

	for _, c := range []host{k.c2, k.c3} {
		joined[c] = k.invite(t, c, token.Controller, "30m0s")
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(joined[c].CA)
		client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: c.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}}}
		response, err := client.Get(joined[c].Server)
		must(t, err)
		must(t, response.Body.Close())
		equal(t, "the answer to a probe of the join API", response.StatusCode, http.StatusUnauthorized)
		c.write(t, configFile, joinerConfig)
		c.start(t, controllerArgs("--token-file="+tokenFile)...)
	}
	awaitHealthy(t, k.c2, k.c3, k.w1, k.c1)
	for h, used := range joined {
		id, _, _ := strings.Cut(used.Bearer, ".")
		equal(t, "the output of invalidate", k.c1.atoll(t, "token", "invalidate", inK0sDir, id), fmt.Sprintf("token %s deleted successfully\n", id))
		h.write(t, tokenFile, usedToken)
	}
	// A controller's restart with that file comes with the wrong objects.
	k.w1.restart(t)
	awaitHealthy(t, k.w1)
	k.run(t, probePod("one", k.w1))
}

func (k *trio) statusAndReadiness(t *testing.T) {
	type answer struct {
		Version, Role string
		Pid           int
		Workloads     bool
		Args          []string
	}
	for h, role := range map[host]string{k.c1: "controller", k.c2: "controller", k.c3: "controller", k.w1: "worker"} {
		h.atoll(t, "status")
		s := fromJSON[answer](t, h.atoll(t, "status", "-o", "json"))
		equal(t, "the version", s.Version+"\n", h.atoll(t, "version"))
		equal(t, "the role, workloads and having a PID", fmt.Sprint(s.Role, s.Workloads, s.Pid > 0), fmt.Sprint(role, role == "worker", true))
		equal(t, "the flags", fmt.Sprintf("%q", s.Args[2:]), fmt.Sprintf("%q", h.DaemonArgs()[1:]))
		if role == "controller" {
			equal(t, "the readiness", h.kc(t, "", "get", "--raw=/readyz"), "ok")
			must(t, containing(h.kc(t, "", "get", "--raw=/readyz?verbose=true"), "readyz check passed"))
		}
	}
	ready := corev1.ConditionUnknown
	for _, condition := range fromJSON[corev1.Node](t, k.w1.kc(t, "", "get", "node", "w1", "-o", "json")).Status.Conditions {
		if condition.Type == corev1.NodeReady {
			ready = condition.Status
		}
	}
	equal(t, "the condition Ready, as the worker reads it", ready, corev1.ConditionTrue)
}

func (k *trio) drainAndReset(t *testing.T) {
	const evict = "k0sctl.k0sproject.io/evict=true:NoSchedule"
	leader := k.controller
	leader.kc(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}", "apply", "-f", "-")
	_, err := k.CoreV1().ConfigMaps(namespace).Get(t.Context(), "extra", metav1.GetOptions{})
	must(t, err)
	for _, verb := range []string{"cordon", "uncordon"} {
		leader.kc(t, "", verb, "w1")
		equal(t, "being unschedulable after "+verb, k.node(t, "w1").Spec.Unschedulable, verb == "cordon")
	}
	leader.kc(t, "", "taint", "nodes", "--overwrite", "w1", evict)
	must(t, containing(leader.kc(t, "", "get", "node", "w1", "-o", `jsonpath={range .spec.taints[*]}{.key}={.value}:{.effect}{"\n"}{end}`), evict))
	leader.kc(t, "", "taint", "nodes", "w1", evict+"-")
	must(t, containing(leader.kc(t, "", "drain", "--force", "--grace-period=120", "--timeout=5m0s", "--pod-selector=probe=one",
		"--skip-wait-for-delete-timeout=1", "--delete-emptydir-data", "--ignore-daemonsets", "w1"), "evicting pod default/one", "drained"))
	leader.kc(t, "", "delete", "node", "w1")

	k.w1.stop(t)
	k.w1.atoll(t, "reset", inK0sDir, "--kubelet-root-dir=/var/lib/kubelet")
	equal(t, "the number of pod processes after reset", len(workload(t, k.w1)), 0)
	for _, h := range []host{k.c1, k.c3} {
		h.atoll(t, "reset", inK0sDir)
	}
	for _, h := range []host{k.w1, k.c1, k.c3} {
		if left, err := os.ReadDir(h.Path(k0sDir)); len(left) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("reset leaves %v on %s (%v)", left, h.Name(), err)
		}
	}
}
