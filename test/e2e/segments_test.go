package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki/token"
)

// TestSegments puts a router, which knows nothing of pods, between the nodes.
func TestSegments(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	near, far := s.host(t, lab.HostSpec{Name: "near", DefaultRoute: true}), s.host(t, lab.HostSpec{Name: "far", Segment: 1, DefaultRoute: true})
	near.load(t, "nginx.tar", "probe.tar")
	c := found(t, near, withPods("controller", "--enable-worker", "--no-taints")...)
	c.awaitTaints(t, "near")
	c.join(t, far)
	c.run(t, probePod("one", near), probePod("two", far))

	c.awaitFetch(t, "one", c.podURL(t, "two", "/client"), "200 "+c.pod(t, "one").Status.PodIP)
	c.awaitFetch(t, "two", c.podURL(t, "one", "/client"), "200 "+c.pod(t, "two").Status.PodIP)
	must(t, containing(far.inNetwork(t, "", "ip", "route", "get", c.pod(t, "one").Status.PodIP), "dev atoll-vxlan"))
	// Many full packets, both ways: the request holds the padding, and the error quotes it.
	padding := strings.Repeat("x", 20_000)
	c.awaitFetch(t, "one", c.podURL(t, "two", "/lookup?name="+padding), "200 ", padding)

	service := fmt.Sprintf("http://%s:%d/hostname", c.expose(t, "two", probePort), probePort)
	near.awaitPage(t, service, "two")
	c.awaitFetch(t, "one", "http://two:8080/hostname", "200 two")

	t.Run("WorkerMovesToAnotherAddress", func(t *testing.T) {
		must(t, far.Stop())
		moved := far.Address().Next()
		must(t, far.SetAddress(t.Context(), moved))
		must(t, far.Start(t.Context()))
		awaitHealthy(t, far)
		eventually(t, func() error { return containing(fmt.Sprint(c.node(t, "far").Status.Addresses), moved.String()) })
		c.awaitFetch(t, "one", "http://two:8080/hostname", "200 two")
		c.awaitFetch(t, "two", "https://kubernetes.default/version", "401 ")
		c.awaitLogs(t, "two")
	})

	t.Run("WorkerWithEmptiedFiles", func(t *testing.T) {
		far.stop(t)
		for _, name := range []string{"pki/node/node.key", "pki/node/client.crt", "pki/ca.crt"} {
			content := far.read(t, dataDir+"/"+name)
			far.write(t, dataDir+"/"+name, "")
			far.refuses(t, []string{"worker"}, dataDir+"/"+name, "empty")
			far.write(t, dataDir+"/"+name, content)
		}
		// Its token is still valid, and its key proves who it is.
		for _, name := range []string{"pki/node/client.crt", "pki/node/serving.crt", "pki/node/server", "kubelet.conf", "worker-profile.yaml", "address", "atoll-format"} {
			far.write(t, dataDir+"/"+name, "")
		}
		far.start(t, far.DaemonArgs()...)
		awaitHealthy(t, far)
		c.awaitFetch(t, "two", "https://kubernetes.default/version", "401 ")
		c.awaitLogs(t, "two")
	})

	t.Run("TokenOfAnotherCluster", func(t *testing.T) {
		other := s.host(t, lab.HostSpec{Name: "other"})
		other.atoll(t, "controller", "--init-only")
		foreign, err := token.New(token.Worker, "https://192.0.2.99:6443", []byte(other.read(t, dataDir+"/pki/ca.crt")))
		must(t, err)
		text, err := foreign.Encode()
		must(t, err)
		far.write(t, tokenFile, text)
		far.restart(t)
		far.awaitStatus(t, "is for another cluster", "atoll reset", "Kube-api probing successful: true")
	})

	t.Run("RemovedWorkerJoinsAgain", func(t *testing.T) {
		far.stop(t)
		far.atoll(t, "reset")
		far.write(t, tokenFile, c.token(t))
		far.refuses(t, []string{"worker", "--token-file", tokenFile}, "belongs to another host", "kubectl delete node far")

		c.kubectl(t, "delete", "node", "far")
		eventually(t, func() error {
			if links := near.inNetwork(t, "", "ip", "link"); strings.Contains(links, "vxlan") {
				return errors.New("the overlay outlives its last peer")
			}
			return nil
		})
		c.join(t, far)
		c.run(t, probePod("three", far))
		c.awaitFetch(t, "one", c.podURL(t, "three", "/hostname"), "200 three")
	})

	t.Run("DeletedNodeReturnsWithAnotherRange", func(t *testing.T) {
		before := c.pod(t, "three").Status.PodIP
		c.kubectl(t, "delete", "node", "far")
		far.restart(t)
		// The controller manager hands the ranges out in turn.
		eventually(t, func() error {
			now := c.pod(t, "three").Status.PodIP
			return unless(now != before && now != "", "the pod still has the address %q", now)
		})
		c.awaitFetch(t, "one", c.podURL(t, "three", "/hostname"), "200 three")
		must(t, containing(far.log(t), "restarting a pod whose address is not in this node's range", "default/three"))
	})
}
