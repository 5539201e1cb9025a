package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/network"
	"atoll.dev/atoll/internal/pki/rotation"
)

const (
	metricsAPIService = "apiservice/v1beta1.metrics.k8s.io"
	metricsPort       = "10262"

	metricsPatch = `spec:
  metricsServer:
    patches:
    - target: {kind: Service, name: metrics-server}
      patch: {type: MergePatch, content: "metadata: {labels: {site: north}}"}
`
	// Any probe uses more memory than the target.
	metricsAutoscaled = `apiVersion: apps/v1
kind: Deployment
metadata: {name: scaled}
spec:
  selector: {matchLabels: {app: scaled}}
  template:
    metadata: {labels: {app: scaled}}
    spec: {terminationGracePeriodSeconds: 0, containers: [{name: probe, image: "` + probeImage + `", imagePullPolicy: Never}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: scaled}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}
  maxReplicas: 2
  metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Ki}}}]
`
	metricsOwnService = `{apiVersion: v1, kind: Service, metadata: {name: metrics-server, namespace: kube-system},
  spec: {selector: {app: mine}, ports: [{name: https, port: 443}]}}`
)

// metricsAwait waits until kubectl succeeds on a controller and prints all the parts.
func metricsAwait(t testing.TB, h host, command string, parts ...string) {
	t.Helper()
	eventually(t, func() error {
		output, err := h.try(t, strings.Fields("kubectl "+command)...)
		if err != nil {
			return fmt.Errorf("%s on %s: %w: %s", command, h.Name(), err, output)
		}
		return containing(output, parts...)
	})
}

func metricsAwaitGone(t testing.TB, c cluster, objects ...string) {
	t.Helper()
	eventually(t, func() error {
		left := c.kubectl(t, append([]string{"get", "-n", "kube-system", "--ignore-not-found", "-o", "name"}, objects...)...)
		return unless(left == "", "these are left: %s", left)
	})
}

func TestMetricsServerOnASingleNode(t *testing.T) {
	t.Parallel()
	h := newSite(t).host(t, lab.HostSpec{Name: "solo"})
	h.load(t, "probe.tar")
	h.write(t, configFile, metricsPatch)
	args := withPods("controller", "--single", "--kube-controller-manager-extra-args=--horizontal-pod-autoscaler-sync-period=2s")
	c := found(t, h, args...)
	h.write(t, "/tmp/scaled.yaml", metricsAutoscaled)
	c.kubectl(t, "apply", "-f", "/tmp/scaled.yaml")
	metricsAwait(t, h, "top nodes", "solo")

	t.Run("PodsAreMeasuredAndScaled", func(t *testing.T) {
		metricsAwait(t, h, "top pods", "scaled-")
		metricsAwait(t, h, "get deployment scaled -o jsonpath={.spec.replicas}", "2")
	})
	t.Run("TheAPIIsDescribed", func(t *testing.T) { metricsAwait(t, h, "explain podmetrics", "containers") })
	t.Run("PatchesApply", func(t *testing.T) { metricsAwait(t, h, "get service -n kube-system -l site=north", "metrics-server") })
	t.Run("PrivilegesAreFew", func(t *testing.T) {
		for _, denied := range []string{"get secrets", "get nodes --subresource=proxy", "create pods"} {
			output, _ := h.try(t, strings.Fields("kubectl auth can-i --as atoll:metrics-server "+denied)...)
			must(t, containing(output, "no\n"))
		}
		output, _ := h.try(t, "kubectl", "get", "podmetrics", "--as", "nobody")
		must(t, containing(output, "Forbidden"))
		_, err := h.DialContext(t.Context(), "tcp", net.JoinHostPort(h.Address().String(), metricsPort))
		must(t, containing(fmt.Sprint(err), "refused"))
	})
	t.Run("DisablingLeavesWhatIsTheUsers", func(t *testing.T) {
		h.write(t, "/tmp/own.yaml", "# mine\n"+metricsOwnService)
		c.kubectl(t, "apply", "-f", "/tmp/own.yaml")
		h.stop(t)
		c := found(t, h, append(args, "--disable-components=metrics-server")...)
		metricsAwaitGone(t, c, metricsAPIService, "endpointslice/metrics-server-local", "clusterrole/atoll:metrics-server", "clusterrole/atoll:metrics-reader")
		metricsAwait(t, h, "get service -n kube-system metrics-server -o wide", "app=mine")
		if _, err := h.process("metrics-server"); err == nil {
			t.Error("metrics-server still runs")
		}
	})
}

func TestMetricsServerOnSeveralControllers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c1, c2, c3, w1 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"}), s.host(t, lab.HostSpec{Name: "c3"}), s.host(t, lab.HostSpec{Name: "w1"})
	for _, h := range []host{c1, c2, c3} {
		h.write(t, configFile, "spec: {network: {provider: custom, kubeProxy: {disabled: true}}}")
	}
	args := []string{"controller", "--disable-components=kube-scheduler"}
	c := found(t, c1, args...)
	args = append(args, "--token-file", tokenFile)
	for _, h := range []host{c2, c3} {
		h.write(t, tokenFile, c.token(t, "--role", "controller"))
		found(t, h, args...)
	}
	metricsAwaitGone(t, c, metricsAPIService)

	var squatter net.Listener
	must(t, c3.InNetwork(func() (err error) {
		squatter, err = (&net.ListenConfig{}).Listen(context.Background(), "tcp", "127.0.0.1:"+metricsPort)
		return err
	}))
	defer squatter.Close()
	w1.write(t, tokenFile, c.token(t))
	w1.start(t, withPods("worker", "--token-file", tokenFile)...)
	// The scrapes have no other way than the tunnel.
	w1.nft(t, fmt.Sprintf("table inet walled { chain in { type filter hook input priority 0; ip saddr { %s, %s, %s } tcp dport 10250 drop; }; }",
		c1.Address(), c2.Address(), c3.Address()))

	t.Run("AServerThatFailsTakesTheAPIAway", func(t *testing.T) {
		c3.awaitStatus(t, "metrics-server", "address already in use")
		c1.awaitStatus(t, "metrics-server fails on the controller c3")
		metricsAwaitGone(t, c, metricsAPIService)
	})
	must(t, squatter.Close())
	t.Run("EachControllerAnswers", func(t *testing.T) {
		for _, h := range []host{c1, c2, c3} {
			metricsAwait(t, h, "top nodes", "w1")
		}
	})
	t.Run("WithOneDown", func(t *testing.T) {
		c3.stop(t)
		metricsAwait(t, c1, "top nodes", "w1")
		metricsAwait(t, c2, "top nodes", "w1")
	})
	// Its record is then that of a version without metrics-server.
	t.Run("AControllerWithoutOneTakesTheAPIAway", func(t *testing.T) {
		c3.start(t, append(args, "--disable-components=metrics-server")...)
		c1.awaitStatus(t, "the controller c3 runs no metrics-server")
		metricsAwaitGone(t, c, metricsAPIService)
	})
}

// metricsRotationStep runs what `cluster rotate-ca` would on a host.
func metricsRotationStep[In any](t testing.TB, h host, step string, in In) []byte {
	t.Helper()
	input, err := json.Marshal(in)
	must(t, err)
	cmd := h.Command(t.Context(), "atoll", "agent", "rotation", step)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	must(t, err)
	return output
}

func TestMetricsServerOnASingleStackOfIPv6(t *testing.T) {
	t.Parallel()
	h := newSite(t).host(t, lab.HostSpec{Name: "six", Families: network.IPv6Only})
	h.write(t, configFile, "spec: {network: {podCIDR: 'fd00::/56', serviceCIDR: 'fd01::/108'}}")
	found(t, h, withPods("controller", "--enable-worker", "--feature-gates=IPv6SingleStack=true")...)
	metricsAwait(t, h, "top nodes", "six")

	t.Run("ThroughARotation", func(t *testing.T) {
		var plan rotation.Plan
		must(t, json.Unmarshal(metricsRotationStep(t, h, "new", rotation.Request{Lifetime: 24 * time.Hour, EtcdLifetime: 24 * time.Hour}), &plan))
		for plan.Phase = rotation.Trust; plan.Phase <= rotation.Retire; plan.Phase++ {
			metricsRotationStep(t, h, "store", plan)
			h.restart(t)
			metricsAwait(t, h, "get --raw /apis/metrics.k8s.io/v1beta1", "NodeMetrics")
		}
		trusted := h.read(t, dataDir+"/pki/ca.crt")
		equal(t, "the number of authorities", strings.Count(trusted, "BEGIN"), 1)
		must(t, containing(trusted, string(plan.Cluster.New.Cert)))
		metricsAwait(t, h, "top nodes", "six")
	})
}
