package e2e

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

const (
	policyOpen, policyClosed = "open", "closed"

	policyDenyAll        = `{podSelector: {}, policyTypes: [Ingress, Egress]}`
	policyFriendsOnly    = `{podSelector: {matchLabels: {role: server}}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}], ports: [{port: web}]}]}`
	policyFriendsToServe = `{podSelector: {matchLabels: {role: friend}}, policyTypes: [Egress], egress: [{to: [{podSelector: {matchLabels: {role: server}}}], ports: [{port: web}]}]}`
)

func TestNetworkPolicy(t *testing.T) {
	t.Parallel()
	p := newPolicySite(t)
	p.start(t, probePod("server", p.far, policyServer), probePod("friend", p.far, policyLabel("friend")), probePod("stranger", p.far, hostPort(8001)),
		probePod("near-friend", p.near, policyLabel("friend")), probePod("near-stranger", p.near))
	var service []string
	for _, addr := range p.exposeInAllFamilies(t, "server", 30080) {
		service = append(service, policyTarget("tcp", addr, probePort))
	}
	server, second, udp := slices.Concat(p.web("server"), service), p.at("server", "tcp", 8081), p.at("server", "udp", 8081)
	api := []string{"tcp/10.96.0.1:443"}
	ownNode := []string{policyTarget("tcp", p.far.Address().String(), 10250)}
	allOpen := func(t *testing.T) {
		p.awaitNoRules(t)
		everything := slices.Concat(server, second, udp, api, ownNode)
		p.expect(t, policyPath{"stranger", policyOpen, everything}, policyPath{"near-stranger", policyOpen, everything})
	}
	allOpen(t)

	// The cluster's first policy and a pod that it selects come together, as from one file.
	t.Run("ANewPodIsNeverOpen", func(t *testing.T) {
		first := func(targets ...[]string) func(*corev1.Pod) {
			return func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Args = []string{"-first", strings.Join(slices.Concat(targets...), " ")}
			}
		}
		p.apply(t, policyFriendsToServe, policyFriendsOnly)
		p.start(t, probePod("new", p.far, policyLabel("friend"), first(p.web("server"), p.web("stranger"), p.web("near-stranger"))))
		atStart, err := p.ask("new", "/first")
		must(t, err)
		equal(t, "what the pod found as it started", atStart, "open open closed closed closed closed")
	})

	t.Run("Ingress", func(t *testing.T) {
		p.apply(t, policyFriendsOnly)
		p.expect(t,
			policyPath{"friend", policyOpen, slices.Concat(server, p.web("stranger"))}, policyPath{"near-friend", policyOpen, server},
			policyPath{"friend", policyClosed, slices.Concat(second, p.at("server", "udp", probePort))},
			policyPath{"stranger", policyClosed, server}, policyPath{"near-stranger", policyClosed, server},
			policyPath{"server", policyOpen, slices.Concat(service, p.web("near-stranger"))})
		if _, err := p.outsider.get(p.far.url(30080, "/hostname")); err == nil {
			t.Error("the NodePort is open")
		}
		_, err := p.CoreV1().Pods(namespace).Patch(t.Context(), "near-stranger", types.MergePatchType, []byte(`{"metadata":{"labels":{"role":"friend"}}}`), metav1.PatchOptions{})
		must(t, err)
		p.expect(t, policyPath{"near-stranger", policyOpen, server})
	})

	t.Run("BlocksRangesAndNamespaces", func(t *testing.T) {
		p.apply(t, fmt.Sprintf(`{podSelector: {matchLabels: {role: server}}, ingress: [
  {from: [{ipBlock: {cidr: 0.0.0.0/0, except: [%s/32]}}], ports: [{port: 8000, endPort: 8080}]},
  {from: [{namespaceSelector: {matchLabels: {trusted: "yes"}}}], ports: [{protocol: UDP}]}]}`, p.pods["friend"].Status.PodIP))
		p.expect(t, policyPath{"near-friend", policyOpen, server[:1]}, policyPath{"near-friend", policyClosed, slices.Concat(server[1:2], second, udp)},
			policyPath{"friend", policyClosed, server})
		p.outsider.awaitPage(t, p.far.url(30080, "/hostname"), "server")
		p.kubectl(t, "label", "namespace", namespace, "trusted=yes")
		p.expect(t, policyPath{"near-friend", policyOpen, udp}, policyPath{"friend", policyOpen, udp})
	})

	t.Run("DefaultDeny", func(t *testing.T) {
		p.apply(t, policyDenyAll)
		p.expect(t, policyPath{"friend", policyClosed, slices.Concat(server, udp, api, ownNode, []string{"tcp/10.96.0.10:53"})}, policyPath{"near-friend", policyClosed, api})
		must(t, p.answers(t, "friend", "lookup", map[string]string{"name": "server"}, "error: "))
		// That came through the tunnel. The kubelet's probe has run three times meanwhile.
		equal(t, "the server's readiness", p.pod(t, "server").Status.ContainerStatuses[0].Ready, true)
		awaitHealthy(t, p.near, p.far)
	})

	t.Run("Egress", func(t *testing.T) {
		p.apply(t, policyFriendsToServe, fmt.Sprintf(`{podSelector: {matchLabels: {role: friend}}, policyTypes: [Egress], egress: [
  {to: [{ipBlock: {cidr: %s/32}}], ports: [{port: 6443}]},
  {to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}, podSelector: {matchLabels: {k8s-app: kube-dns}}}],
   ports: [{port: 53, protocol: UDP}, {port: 53}]}]}`, p.near.Address()))
		for _, pod := range []string{"friend", "near-friend"} {
			p.expect(t, policyPath{pod, policyOpen, slices.Concat(server, api, []string{"tcp/10.96.0.10:53"})},
				policyPath{pod, policyClosed, slices.Concat(second, ownNode, p.web("stranger"), []string{policyTarget("tcp", p.far.Address().String(), 8001)})})
			p.awaitLookup(t, pod, "kubernetes", "10.96.0.1")
		}
	})

	t.Run("RulesReturnAfterAFlush", func(t *testing.T) {
		p.apply(t, policyFriendsOnly)
		p.far.nft(t, "flush ruleset")
		p.expect(t, policyPath{"near-friend", policyOpen, server}, policyPath{"stranger", policyClosed, server})
		p.outsider.awaitPage(t, p.far.url(8001, "/hostname"), "stranger")
	})

	t.Run("TooLargeForAFeed", func(t *testing.T) {
		specs := []string{policyFriendsOnly}
		for range 5 {
			peers := make([]string, 13_000)
			for i := range peers {
				octets := [16]byte{0xfd}
				_, _ = rand.Read(octets[1:])
				peers[i] = fmt.Sprintf(`{"ipBlock":{"cidr":"%s/128"}}`, netip.AddrFrom16(octets))
			}
			specs = append(specs, `{"podSelector":{"matchLabels":{"role":"server"}},"ingress":[{"from":[`+strings.Join(peers, ",")+`]}]}`)
		}
		p.apply(t, specs...)
		p.near.awaitStatus(t, "the rules for far do not fit in a ConfigMap")
		p.expect(t, policyPath{"near-friend", policyOpen, server}, policyPath{"stranger", policyClosed, server})
	})

	t.Run("TheLastPolicyGoes", func(t *testing.T) {
		p.apply(t)
		allOpen(t)
		awaitHealthy(t, p.near, p.far)
	})
}

// TestNetworkPolicyAlone has a node restart and reboot while its only controller is stopped.
func TestNetworkPolicyAlone(t *testing.T) {
	t.Parallel()
	p := newPolicySite(t)
	p.start(t, probePod("friend", p.near, policyLabel("friend")), probePod("stranger", p.near))
	p.apply(t, policyFriendsOnly)
	static := probePod("static", p.far, policyServer)
	static.APIVersion, static.Kind, static.Spec.NodeName = "v1", "Pod", ""
	manifest, err := yaml.Marshal(static)
	must(t, err)
	p.far.write(t, policyStaticPods+"/static.yaml", string(manifest))
	p.awaitAnswer(t, "static-far", "hostname", nil)
	p.pods["static"] = p.pod(t, "static-far")
	paths := []policyPath{{"friend", policyOpen, p.web("static")}, {"stranger", policyClosed, p.web("static")}}
	p.expect(t, paths...)
	p.near.stop(t)

	// The new daemon knows the pod only from the runtime's record, like one from before an update.
	p.far.stop(t)
	must(t, p.check(paths[1]))
	p.far.nft(t, "flush ruleset")
	p.expect(t, policyPath{"stranger", policyOpen, p.web("static")})
	p.far.start(t, p.far.DaemonArgs()...)
	p.expect(t, paths...)

	// After a reboot the node has no routes to other nodes until the API is back, so the rules themselves are read.
	must(t, p.far.Stop())
	must(t, p.far.Start(t.Context()))
	addr := netip.MustParsePrefix(p.pods["static"].Status.PodIP + "/24").Masked().Addr().Next().Next()
	p.far.awaitPage(t, probeURL(addr.String(), probePort, "/hostname"), "static-far")
	must(t, containing(p.far.nft(t, "list map inet atoll-policy ingress4"), addr.String()+" : goto pods-ingress-"))

	p.near.start(t, p.near.DaemonArgs()...)
	awaitHealthy(t, p.near, p.far)
	p.expect(t, policyPath{"friend", policyOpen, []string{policyTarget("tcp", addr.String(), probePort)}},
		policyPath{"stranger", policyClosed, []string{policyTarget("tcp", addr.String(), probePort)}})
}
