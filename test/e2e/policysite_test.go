package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/network"
)

const policyStaticPods = "/etc/static-pods"

// policySite is a dual-stack cluster of two nodes with a router between them, so that pods meet over VXLAN.
type policySite struct {
	cluster
	near, far, outsider host
	// pods holds each probe as it was when it had started.
	pods map[string]*corev1.Pod
}

func newPolicySite(t *testing.T) policySite {
	s := newSite(t)
	add := func(name string, segment network.Segment) host {
		return s.host(t, lab.HostSpec{Name: name, Segment: segment, Families: network.DualStack, DefaultRoute: true})
	}
	p := policySite{near: add("near", 0), far: add("far", 1), outsider: add("outsider", 0), pods: map[string]*corev1.Pod{}}
	p.near.write(t, configFile, `spec:
  network: {dualStack: {enabled: true, IPv6podCIDR: 'fd00::/108', IPv6serviceCIDR: 'fd01::/108'}}
  workerProfiles: [{name: default, values: {staticPodPath: `+policyStaticPods+`}}]`)
	p.near.load(t, "probe.tar")
	p.far.write(t, policyStaticPods+"/.keep", "")
	p.cluster = found(t, p.near, withPods("controller", "--enable-worker", "--no-taints")...)
	p.join(t, p.far)
	return p
}

func policyLabel(role string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Labels["role"] = role }
}

// policyServer listens on 8080, which it calls web, and on 8081.
func policyServer(pod *corev1.Pod) {
	second := pod.Spec.Containers[0]
	second.Name, second.Args = "second", []string{"-listen", ":8081"}
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: probePort}}
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{}}}
	pod.Spec.Containers[0].ReadinessProbe.TCPSocket.Port.IntVal = probePort
	pod.Spec.Containers, pod.Labels["role"] = append(pod.Spec.Containers, second), "server"
}

func (p policySite) start(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	p.run(t, pods...)
	for _, pod := range pods {
		p.pods[pod.Name] = p.pod(t, pod.Name)
	}
}

// apply makes these specs the only policies of the namespace. The first of each call replaces the first of the last, and so on.
func (p policySite) apply(t *testing.T, specs ...string) {
	t.Helper()
	policies := p.NetworkingV1().NetworkPolicies(namespace)
	existing, err := policies.List(t.Context(), metav1.ListOptions{})
	must(t, err)
	for i, spec := range specs {
		policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("policy-", i)}}
		must(t, yaml.UnmarshalStrict([]byte(spec), &policy.Spec))
		if i < len(existing.Items) {
			_, err = policies.Update(t.Context(), policy, metav1.UpdateOptions{})
		} else {
			_, err = policies.Create(t.Context(), policy, metav1.CreateOptions{})
		}
		must(t, err)
	}
	for i := len(specs); i < len(existing.Items); i++ {
		must(t, policies.Delete(t.Context(), fmt.Sprint("policy-", i), metav1.DeleteOptions{}))
	}
}

// policyTarget is in the form that the probe takes.
func policyTarget(protocol, addr string, port int) string {
	return protocol + "/" + net.JoinHostPort(addr, fmt.Sprint(port))
}

// at returns a pod's port at each of its addresses.
func (p policySite) at(pod, protocol string, port int) (targets []string) {
	for _, ip := range p.pods[pod].Status.PodIPs {
		targets = append(targets, policyTarget(protocol, ip.IP, port))
	}
	return targets
}

func (p policySite) web(pod string) []string { return p.at(pod, "tcp", probePort) }

// ask goes from the pod's own node, which needs no API.
func (p policySite) ask(pod, path string) (string, error) {
	node := p.near
	if p.pods[pod].Spec.NodeName == p.far.Name() {
		node = p.far
	}
	return node.get(probeURL(p.pods[pod].Status.PodIP, probePort, path))
}

// policyPath says that a pod finds all the targets open, or all closed.
type policyPath struct {
	from, state string
	targets     []string
}

// expect waits until all paths are as they should be at one time.
func (p policySite) expect(t *testing.T, paths ...policyPath) {
	t.Helper()
	eventually(t, func() error { return p.check(paths...) })
}

func (p policySite) check(paths ...policyPath) error {
	var problems []error
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, path := range paths {
		for _, target := range path.targets {
			asking.Go(func() {
				state, err := p.ask(path.from, "/reach?to="+url.QueryEscape(target))
				mu.Lock()
				defer mu.Unlock()
				problems = append(problems, err, unless(state == path.state, "%s finds %s %s, want %s", path.from, target, state, path.state))
			})
		}
	}
	asking.Wait()
	return errors.Join(problems...)
}

func (p policySite) awaitNoRules(t *testing.T) {
	t.Helper()
	for _, node := range []host{p.near, p.far} {
		eventually(t, func() error {
			tables := node.nft(t, "list tables")
			return unless(!strings.Contains(tables, "atoll-policy"), "%s has\n%s", node.Name(), tables)
		})
	}
}
