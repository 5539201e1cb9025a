package netpolicy_test

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"atoll.dev/atoll/internal/netpolicy/compile"
)

const (
	thisNode, otherNode = "this", "other"
	// slots is the number of pods that a node has room for.
	slots = 6
)

var (
	podRanges  = prefixes("10.244.0.0/16", "fd00:10::/56")
	nodeRanges = map[string][]netip.Prefix{thisNode: prefixes("10.244.1.0/24", "fd00:10:0:1::/64"), otherNode: prefixes("10.244.2.0/24", "fd00:10:0:2::/64")}
	nodeAddrs  = addrs("192.0.2.1", "2001:db8::1")
	outsiders  = addrs("192.0.2.254", "198.51.100.7", "2001:db8::fe")
	nodeDNS    = netip.AddrPortFrom(nodeAddrs[0], 10053)
	dnsService = netip.MustParseAddr("10.96.0.10")

	protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}
	ports     = []uint16{53, 80, 81, 82, nodeDNS.Port()}
	portNames = []string{"web", "dns", "dns-tcp"}
	blocks    = prefixes("0.0.0.0/0", "10.0.0.0/8", "10.96.0.10/32", "10.244.0.0/16", "10.244.1.0/24", "10.244.1.2/31", "10.244.2.4/30", "10.244.2.3/32",
		"192.0.2.0/24", "192.0.2.1/32", "128.0.0.0/1", "::/0", "fd00:10::/56", "fd00:10:0:1::2/127", "fd00:10:0:2::4/128", "2001:db8::/32", "2001:db8::1/128")
)

func prefixes(list ...string) (parsed []netip.Prefix) {
	for _, text := range list {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func addrs(list ...string) (parsed []netip.Addr) {
	for _, text := range list {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

// slotAddrs returns an address of each family.
func slotAddrs(node string, slot int) (list []netip.Addr) {
	for _, r := range nodeRanges[node] {
		octets := r.Addr().AsSlice()
		octets[len(octets)-1] = byte(2 + slot)
		addr, _ := netip.AddrFromSlice(octets)
		list = append(list, addr)
	}
	return list
}

// world is a cluster, and the truth about where its pods are.
type world struct {
	compile.Cluster
	// local holds the pods that run on this node, by slot.
	local map[int]*corev1.Pod
	// remote holds the addresses beyond this node.
	remote []end
}

// connections returns all that begin or end in a local pod.
func (w world) connections() (all []connection) {
	var own, node []end
	for slot := range slots {
		for _, addr := range slotAddrs(thisNode, slot) {
			if w.local[slot] != nil {
				own = append(own, end{addr, w.local[slot]})
			}
		}
	}
	for _, addr := range nodeAddrs {
		node = append(node, end{addr: addr})
	}
	add := func(sources, destinations []end) {
		for _, from := range sources {
			for _, to := range destinations {
				if from.addr.Is4() != to.addr.Is4() {
					continue
				}
				for _, protocol := range protocols {
					for _, port := range ports {
						all = append(all, connection{from, to, protocol, port})
					}
				}
			}
		}
	}
	add(own, slices.Concat(own, w.remote, node))
	add(w.remote, own)
	return all
}

func (c connection) String() string {
	return fmt.Sprintf("%s from %s to %s", c.protocol, c.from.addr, netip.AddrPortFrom(c.to.addr, c.port))
}

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func upTo[T any](t *rapid.T, most int, draw func(*rapid.T) T) []T {
	return rapid.SliceOfN(rapid.Custom(draw), 0, most).Draw(t, "list")
}

func drawWorld(t *rapid.T) world {
	w := world{Cluster: compile.Cluster{Ranges: nodeRanges, DNS: oneOf(t, dnsService, dnsService, netip.Addr{})}, local: map[int]*corev1.Pod{}}
	for _, name := range []string{"one", "two", "kube-system"} {
		labels := drawLabels(t)
		labels[corev1.LabelMetadataName] = name
		w.Namespaces = append(w.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
	}
	for _, addr := range outsiders {
		w.remote = append(w.remote, end{addr: addr})
	}
	for slot := range slots {
		if oneOf(t, true, true, false) {
			w.local[slot] = w.addPod(t, thisNode, slot)
			if oneOf(t, false, false, true) {
				w.local[slot].Status.PodIPs = nil
			}
		}
	}
	for slot := range 4 {
		pod := w.addPod(t, otherNode, slot)
		switch oneOf(t, "runs", "runs", "runs", "runs", "ended", "lies", "host", "new", "rebooted") {
		case "ended":
			pod.Status.Phase, pod = oneOf(t, corev1.PodSucceeded, corev1.PodFailed), nil
		case "lies":
			pod.Status.PodIPs, pod = podIPs(outsiders[1], slotAddrs(thisNode, slot)[1]), nil
		case "host":
			pod.Spec.HostNetwork, pod = true, nil
		case "new":
			pod.Status.PodIPs, pod = nil, nil
		case "rebooted":
			pod.Status.Conditions, pod = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse}}, nil
		}
		for _, addr := range slotAddrs(otherNode, slot) {
			w.remote = append(w.remote, end{addr, pod})
		}
	}
	for i := range oneOf(t, 3, 2, 1, 4, 6, 0) {
		policy := drawPolicy(t)
		policy.Name = fmt.Sprint("policy-", i)
		w.Policies = append(w.Policies, policy)
	}
	return w
}

func podIPs(list ...netip.Addr) (ips []corev1.PodIP) {
	for _, addr := range list {
		ips = append(ips, corev1.PodIP{IP: addr.String()})
	}
	return ips
}

func (w *world) addPod(t *rapid.T, node string, slot int) *corev1.Pod {
	container := func() corev1.Container {
		return corev1.Container{Ports: upTo(t, 3, func(t *rapid.T) corev1.ContainerPort {
			return corev1.ContainerPort{Name: oneOf(t, portNames...), Protocol: oneOf(t, protocols...), ContainerPort: int32(oneOf(t, ports...))}
		})}
	}
	name := fmt.Sprint(node, "-", slot, oneOf(t, "a", "b"))
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: oneOf(t, "one", "one", "two", "kube-system"), Name: name, UID: types.UID("uid-" + name), Labels: drawLabels(t)},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{container()}, InitContainers: []corev1.Container{container()}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIPs: podIPs(slotAddrs(node, slot)...)},
	}
	pod.Spec.InitContainers[0].RestartPolicy = oneOf(t, nil, new(corev1.ContainerRestartPolicyAlways))
	w.Pods = append(w.Pods, pod)
	return pod
}

func drawLabels(t *rapid.T) map[string]string {
	labels := map[string]string{}
	for _, key := range []string{"app", "tier"} {
		if value := oneOf(t, "x", "y", ""); value != "" {
			labels[key] = value
		}
	}
	return labels
}

func drawSelector(t *rapid.T, special map[string]string) *metav1.LabelSelector {
	switch oneOf(t, "all", "labels", "expressions", "special") {
	case "labels":
		return &metav1.LabelSelector{MatchLabels: drawLabels(t)}
	case "special":
		return &metav1.LabelSelector{MatchLabels: special}
	case "expressions":
		return &metav1.LabelSelector{MatchExpressions: upTo(t, 2, func(t *rapid.T) metav1.LabelSelectorRequirement {
			e := metav1.LabelSelectorRequirement{Key: oneOf(t, "app", "tier"), Operator: oneOf[metav1.LabelSelectorOperator](t, "In", "NotIn", "Exists", "DoesNotExist")}
			if e.Operator == "In" || e.Operator == "NotIn" {
				e.Values = oneOf(t, []string{"x"}, []string{"y"}, []string{"x", "y"}, []string{"x", "x"})
			}
			return e
		})}
	}
	return &metav1.LabelSelector{}
}

func drawPolicy(t *rapid.T) *networkingv1.NetworkPolicy {
	both := []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: oneOf(t, "one", "one", "two", "kube-system")},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *drawSelector(t, nil), PolicyTypes: oneOf(t, both, both[:1], both[1:]),
			Ingress: upTo(t, 2, func(t *rapid.T) networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: upTo(t, 3, drawPeer), Ports: upTo(t, 3, drawPort)}
			}),
			Egress: upTo(t, 2, func(t *rapid.T) networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: upTo(t, 3, drawPeer), Ports: upTo(t, 3, drawPort)}
			}),
		},
	}
}

func drawPeer(t *rapid.T) (peer networkingv1.NetworkPolicyPeer) {
	kind := oneOf(t, "pods", "block", "namespaces", "both")
	if kind == "block" {
		whole := oneOf(t, blocks...)
		peer.IPBlock = &networkingv1.IPBlock{CIDR: whole.String()}
		for _, hole := range blocks {
			if whole.Overlaps(hole) && hole.Bits() > whole.Bits() && oneOf(t, false, false, true) {
				peer.IPBlock.Except = append(peer.IPBlock.Except, hole.String())
			}
		}
		return peer
	}
	if kind != "namespaces" {
		peer.PodSelector = drawSelector(t, map[string]string{"k8s-app": "kube-dns"})
	}
	if kind != "pods" {
		peer.NamespaceSelector = drawSelector(t, map[string]string{corev1.LabelMetadataName: "kube-system"})
	}
	return peer
}

func drawPort(t *rapid.T) networkingv1.NetworkPolicyPort {
	port := networkingv1.NetworkPolicyPort{Protocol: new(oneOf(t, protocols...))}
	switch oneOf(t, "name", "number", "range", "all") {
	case "name":
		port.Port = new(intstr.FromString(oneOf(t, portNames...)))
	case "number":
		port.Port = new(intstr.FromInt32(int32(oneOf(t, ports...))))
	case "range":
		first := oneOf[int32](t, 1, 53, 54, 80, 81)
		port.Port, port.EndPort = new(intstr.FromInt32(first)), new(max(first, oneOf[int32](t, 53, 79, 80, 81, 65535)))
	}
	return port
}
