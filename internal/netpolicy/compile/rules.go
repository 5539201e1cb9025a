package compile

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"atoll.dev/atoll/internal/netpolicy"
)

// Policies are written for DNS pods that look like this, although DNS runs on the nodes.
var (
	dnsLabels = labels.Set{"k8s-app": "kube-dns"}
	dnsPorts  = []namedPort{{"dns", corev1.ProtocolUDP}, {"dns-tcp", corev1.ProtocolTCP}}
)

const dnsPort = 53

// ruleCompiler compiles the rules of one policy.
type ruleCompiler struct {
	*pass
	subjects selection
	problems []error
}

// peers are the other ends that a rule allows.
type peers struct {
	anyone     bool
	selections []selection
	blocks     []netip.Prefix
}

// ports are the destination ports that a rule allows.
type ports struct {
	any      bool
	numbered map[corev1.Protocol][]netpolicy.PortRange
	named    []namedPort
}

func (c *ruleCompiler) ingress(rule networkingv1.NetworkPolicyIngressRule) []netpolicy.Rule {
	from, to := c.readPeers(rule.From), readPorts(rule.Ports)
	rules := c.numbered(from, to)
	for _, port := range to.named {
		for _, r := range c.peerRules(from) {
			r.Protocol, r.Listeners = port.protocol, c.group(c.subjects, port, ownNode)
			rules = append(rules, r)
		}
	}
	return rules
}

func (c *ruleCompiler) egress(declared []networkingv1.NetworkPolicyEgressRule) (rules []netpolicy.Rule, dns []corev1.Protocol) {
	for _, rule := range declared {
		to, on := c.readPeers(rule.To), readPorts(rule.Ports)
		rules = append(rules, c.numbered(to, on)...)
		for _, port := range on.named {
			for _, s := range to.selections {
				rules = append(rules, netpolicy.Rule{Protocol: port.protocol, Listeners: c.group(s, port, allNodes)})
			}
			if to.anyone || len(to.blocks) > 0 {
				rules = append(rules, netpolicy.Rule{Blocks: to.blocks, Protocol: port.protocol, Listeners: c.group(everyPod, port, allNodes)})
			}
		}
		for _, port := range dnsPorts {
			if c.holdsDNS(to) && on.holds(port, dnsPort) && !slices.Contains(dns, port.protocol) {
				dns = append(dns, port.protocol)
			}
		}
	}
	return rules, dns
}

func (c *ruleCompiler) holdsDNS(p peers) bool {
	return c.dns.IsValid() && (p.anyone ||
		slices.ContainsFunc(p.blocks, func(block netip.Prefix) bool { return block.Contains(c.dns) }) ||
		slices.ContainsFunc(p.selections, func(s selection) bool { return c.matches(s, metav1.NamespaceSystem, dnsLabels) }))
}

func (p ports) holds(port namedPort, number uint16) bool {
	return p.any || slices.Contains(p.named, port) ||
		slices.ContainsFunc(p.numbered[port.protocol], func(r netpolicy.PortRange) bool { return r.First <= number && number <= r.Last })
}

// numbered returns the rules for all ports but the named ones.
func (c *ruleCompiler) numbered(others peers, on ports) (rules []netpolicy.Rule) {
	if on.any {
		return c.peerRules(others)
	}
	for _, protocol := range slices.Sorted(maps.Keys(on.numbered)) {
		for _, r := range c.peerRules(others) {
			r.Protocol, r.Ports = protocol, on.numbered[protocol]
			rules = append(rules, r)
		}
	}
	return rules
}

func (c *ruleCompiler) peerRules(p peers) (rules []netpolicy.Rule) {
	if p.anyone || len(p.blocks) > 0 {
		rules = append(rules, netpolicy.Rule{Blocks: p.blocks})
	}
	for _, s := range p.selections {
		rules = append(rules, netpolicy.Rule{Peers: c.group(s, namedPort{}, allNodes)})
	}
	return rules
}

func (c *ruleCompiler) readPeers(declared []networkingv1.NetworkPolicyPeer) peers {
	p := peers{anyone: len(declared) == 0}
	for _, peer := range declared {
		switch {
		case peer.IPBlock != nil:
			blocks, err := readBlock(*peer.IPBlock)
			p.blocks, c.problems = append(p.blocks, blocks...), append(c.problems, err)
		case peer.NamespaceSelector != nil || peer.PodSelector != nil:
			s, err := newSelection(c.subjects.namespace, peer.NamespaceSelector, peer.PodSelector)
			if c.problems = append(c.problems, err); err == nil {
				p.selections = append(p.selections, s)
			}
		}
	}
	p.blocks = outermost(p.blocks)
	return p
}

func readPorts(declared []networkingv1.NetworkPolicyPort) ports {
	p := ports{any: len(declared) == 0, numbered: map[corev1.Protocol][]netpolicy.PortRange{}}
	for _, port := range declared {
		protocol := *cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		switch {
		case port.Port == nil:
			p.numbered[protocol] = append(p.numbered[protocol], netpolicy.PortRange{Last: math.MaxUint16})
		case port.Port.Type == intstr.String:
			p.named = append(p.named, namedPort{port.Port.StrVal, protocol})
		default:
			last := *cmp.Or(port.EndPort, &port.Port.IntVal)
			p.numbered[protocol] = append(p.numbered[protocol], netpolicy.PortRange{First: uint16(port.Port.IntVal), Last: uint16(last)})
		}
	}
	for protocol, ranges := range p.numbered {
		p.numbered[protocol] = merge(ranges)
	}
	return p
}
