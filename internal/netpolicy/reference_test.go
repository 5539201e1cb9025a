package netpolicy_test

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// This file reads the API's documentation as plainly as it can, and shares no code with the compiler.

// end is one end of a connection. It has a pod if the node under test can know of one.
type end struct {
	addr netip.Addr
	pod  *corev1.Pod
}

type connection struct {
	from, to end
	protocol corev1.Protocol
	port     uint16
}

// allows says what the node under test must do with a connection.
func (w world) allows(c connection) bool {
	if c.to.addr == nodeDNS.Addr() && c.port == nodeDNS.Port() && c.protocol != corev1.ProtocolSCTP && w.DNS.IsValid() {
		server := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{
				{Name: "dns", Protocol: "UDP", ContainerPort: 53}, {Name: "dns-tcp", Protocol: "TCP", ContainerPort: 53},
			}}}},
		}
		if w.allows(connection{c.from, end{w.DNS, server}, c.protocol, 53}) {
			return true
		}
	}
	return c.from.addr == c.to.addr ||
		w.passes(c, networkingv1.PolicyTypeEgress, c.from, c.to) && w.passes(c, networkingv1.PolicyTypeIngress, c.to, c.from)
}

func (w world) passes(c connection, direction networkingv1.PolicyType, own, other end) bool {
	if own.pod == nil || own.pod.Spec.NodeName != thisNode {
		return true
	}
	isolated := false
	for _, policy := range w.Policies {
		if policy.Namespace != own.pod.Namespace || !selects(&policy.Spec.PodSelector, own.pod.Labels) || !slices.Contains(policy.Spec.PolicyTypes, direction) {
			continue
		}
		isolated = true
		rules := policy.Spec.Egress
		if direction == networkingv1.PolicyTypeIngress {
			rules = nil
			for _, rule := range policy.Spec.Ingress {
				rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: rule.From, Ports: rule.Ports})
			}
		}
		for _, rule := range rules {
			if anyOrNone(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool { return w.isPeer(peer, policy.Namespace, other) }) &&
				anyOrNone(rule.Ports, func(port networkingv1.NetworkPolicyPort) bool { return isPort(port, c) }) {
				return true
			}
		}
	}
	return !isolated
}

func anyOrNone[T any](list []T, holds func(T) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, holds)
}

func (w world) isPeer(peer networkingv1.NetworkPolicyPeer, home string, e end) bool {
	if peer.IPBlock != nil {
		holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(e.addr) }
		return holds(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, holds)
	}
	if e.pod == nil || peer.PodSelector != nil && !selects(peer.PodSelector, e.pod.Labels) {
		return false
	}
	if peer.NamespaceSelector == nil {
		return e.pod.Namespace == home
	}
	return slices.ContainsFunc(w.Namespaces, func(n *corev1.Namespace) bool {
		return n.Name == e.pod.Namespace && selects(peer.NamespaceSelector, n.Labels)
	})
}

func isPort(port networkingv1.NetworkPolicyPort, c connection) bool {
	switch number := int32(c.port); {
	case *port.Protocol != c.protocol:
		return false
	case port.Port == nil:
		return true
	case port.EndPort != nil:
		return port.Port.IntVal <= number && number <= *port.EndPort
	case port.Port.Type == intstr.Int:
		return port.Port.IntVal == number
	case c.to.pod == nil:
		return false
	}
	running := slices.DeleteFunc(slices.Clone(c.to.pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	return slices.ContainsFunc(append(running, c.to.pod.Spec.Containers...), func(container corev1.Container) bool {
		return slices.Contains(container.Ports, corev1.ContainerPort{Name: port.Port.StrVal, Protocol: c.protocol, ContainerPort: int32(c.port)})
	})
}

func selects(s *metav1.LabelSelector, labels map[string]string) bool {
	for key, want := range s.MatchLabels {
		if value, has := labels[key]; !has || value != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, has := labels[e.Key]
		in := has && slices.Contains(e.Values, value)
		if !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": has, "DoesNotExist": !has}[e.Operator] {
			return false
		}
	}
	return true
}
