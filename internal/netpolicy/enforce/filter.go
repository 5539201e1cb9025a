package enforce

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/host/netnames"
	"atoll.dev/atoll/internal/netpolicy"
)

const (
	fromPods    = `iifname "` + netnames.Bridge + `" `
	established = "ct state established,related accept"
	// Without these, IPv6 does not work at all. A router would have lowered the hop limit.
	neighbourDiscovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } ip6 hoplimit 255 accept"
	listenerReports    = "icmpv6 type { mld-listener-report, mld2-listener-report } ip6 daddr ff02::/16 accept"
	// afterIPVS is past the point where IPVS takes a Service's packets off the input hook.
	afterIPVS = 110
	// sentinel is a chain of both tables, whose rules show that nobody has flushed them.
	sentinel = "forward"
)

// family is an IP version in nft's words.
type family struct{ match, suffix, addressType string }

var ipv4, ipv6 = family{"ip", "4", "ipv4_addr"}, family{"ip6", "6", "ipv6_addr"}

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

// direction says which address of a packet is that of the policy's pod, and which is the other end's.
type direction struct{ name, own, other string }

var ingress, egress = direction{"ingress", "daddr", "saddr"}, direction{"egress", "saddr", "daddr"}

// Numbers need no /etc/protocols.
var protocolNumbers = map[corev1.Protocol]int{corev1.ProtocolTCP: 6, corev1.ProtocolUDP: 17, corev1.ProtocolSCTP: 132}

// filter builds the inet table, which judges each new connection after a Service's address has been replaced.
type filter struct {
	table
	Config
	feed     netpolicy.Feed
	pods     []localPod
	families []family
	// members holds the local members of each group.
	members map[string][]netip.AddrPort
}

func filterTable(c Config, feed netpolicy.Feed, pods []localPod) table {
	f := filter{table: newTable("inet"), Config: c, feed: feed, pods: pods, members: map[string][]netip.AddrPort{}}
	for _, cluster := range c.PodRanges {
		f.families = append(f.families, familyOf(cluster.Addr()))
	}
	for _, pod := range pods {
		for _, membership := range pod.Groups {
			for _, addr := range pod.addresses {
				f.members[membership.Group] = append(f.members[membership.Group], netip.AddrPortFrom(addr, membership.Port))
			}
		}
	}
	f.dispatch(ingress)
	f.dispatch(egress)

	// A pod could wrap packets from any address in the overlay's header.
	forgeries := []string{fmt.Sprintf(fromPods+"udp dport %d @th,96,24 %d drop", c.OverlayPort, c.OverlayID)}
	for _, own := range feed.Ranges {
		forgeries = append(forgeries, fmt.Sprintf("iifname != %q %s saddr %s drop", netnames.Bridge, familyOf(own.Addr()).match, own))
	}
	// An accept ends only its own base chain, so a packet between two pods must pass both.
	f.hook(sentinel, "forward", 0, append(forgeries, established, "goto egress")...)
	f.hook("forward-ingress", "forward", 1, established, "goto ingress")
	f.hook("input", "input", afterIPVS, forgeries[0], established, fromPods+"goto egress")
	// Nothing else is on the output hook: a node always reaches its own pods.
	if c.IPVS {
		f.hook("output", "output", 0, established, "fib saddr type != local goto egress")
		f.hook("output-ingress", "output", 1, established, "fib saddr type != local goto ingress")
	}
	return f.table
}

// dispatch adds the chain that sends a packet to the policies of its pod.
func (f filter) dispatch(d direction) {
	rules := []string{fromPods + neighbourDiscovery, fromPods + listenerReports}
	for _, cluster := range f.PodRanges {
		fam := familyOf(cluster.Addr())
		verdicts := f.declare("map", d.name+fam.suffix, "type "+fam.addressType+" : verdict;")
		self := f.declare("set", "self"+fam.suffix, fmt.Sprintf("type %s . %[1]s;", fam.addressType))
		borrowed := f.declare("set", "borrowed"+fam.suffix, "type "+fam.addressType+";")
		for _, pod := range f.pods {
			for _, addr := range pod.addresses {
				if familyOf(addr) == fam {
					verdicts[addr.String()], self[fmt.Sprintf("%s . %[1]s", addr)] = f.verdict(d, pod), ""
				}
			}
			for _, addr := range pod.borrowed {
				if familyOf(addr) == fam {
					borrowed[addr.String()] = ""
				}
			}
		}
		rules = append(rules, fmt.Sprintf("%s saddr . %[1]s daddr @self%s accept", fam.match, fam.suffix))
		var closed []string
		for _, own := range f.feed.Ranges {
			if familyOf(own.Addr()) == fam {
				rules = append(rules, fmt.Sprintf("%s %s @borrowed%s %[1]s %[4]s %[5]s %[1]s %[4]s != %[6]s drop", fam.match, d.own, fam.suffix, d.other, cluster, own))
				closed = append(closed, fmt.Sprintf("%s %s %s%s drop", fam.match, d.own, own, exceptBroadcast(d, own)))
			}
		}
		// An address of this node's that no known pod has is closed, so that no pod is ahead of its rules.
		rules = append(append(rules, fmt.Sprintf("%s %s vmap @%s%s", fam.match, d.own, d.name, fam.suffix)), closed...)
	}
	f.chains[d.name] = &chain{rules: rules}
}

// exceptBroadcast leaves broadcasts to the bridge's table, which knows whom each copy is for.
func exceptBroadcast(d direction, own netip.Prefix) string {
	if d != ingress || !own.Addr().Is4() {
		return ""
	}
	octets := own.Addr().As4()
	for bit := own.Bits(); bit < 32; bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	return " ip daddr != " + netip.AddrFrom4(octets).String()
}

func (f filter) verdict(d direction, pod localPod) string {
	policies := pod.Ingress
	if d == egress {
		policies = pod.Egress
	}
	if pod.closed {
		return "drop"
	}
	if len(policies) == 0 {
		return "accept"
	}
	name := "pods-" + d.name + "-" + digest(policies...)
	if f.chains[name] == nil {
		var rules []string
		for _, policy := range policies {
			rules = append(rules, fmt.Sprintf("jump %s comment %q", f.policyChain(d, policy), comment(policy)))
		}
		f.chains[name] = &chain{rules: append(rules, "drop")}
	}
	return "goto " + name
}

func (f filter) policyChain(d direction, policyName string) string {
	name := "policy-" + d.name + "-" + digest(policyName)
	if f.chains[name] != nil {
		return name
	}
	policy, c := f.feed.Policies[policyName], &chain{}
	declared := policy.Ingress
	if d == egress {
		declared = policy.Egress
		for _, protocol := range policy.DNS {
			c.rules = append(c.rules, fmt.Sprintf("%s daddr %s meta l4proto %d th dport %d accept",
				familyOf(f.DNS.Addr()).match, f.DNS.Addr(), protocolNumbers[protocol], f.DNS.Port()))
		}
	}
	for _, rule := range declared {
		for _, fam := range f.families {
			if text, applies := f.rule(d, fam, rule); applies {
				c.rules = append(c.rules, text)
			}
		}
	}
	// A rule that names no address is the same in both families.
	c.rules = slices.Compact(c.rules)
	f.chains[name] = c
	return name
}

func (f filter) rule(d direction, fam family, rule netpolicy.Rule) (text string, applies bool) {
	var words []string
	if len(rule.Blocks) > 0 {
		var blocks []string
		for _, block := range rule.Blocks {
			if familyOf(block.Addr()) == fam {
				blocks = append(blocks, block.String())
			}
		}
		if len(blocks) == 0 {
			return "", false
		}
		// Named by its content, as elements of an interval set cannot be changed reliably.
		name := "blocks-" + digest(blocks...)
		elements := f.declare("set", name, "type "+fam.addressType+"; flags interval;")
		for _, block := range blocks {
			elements[block] = ""
		}
		words = append(words, fam.match, d.other, "@"+name)
	}
	if rule.Peers != "" {
		words = append(words, fam.match, d.other, f.group("peers", rule.Peers, fam, fam.addressType, func(m netip.AddrPort) string { return m.Addr().String() }))
	}
	if rule.Protocol != "" {
		words = append(words, fmt.Sprint("meta l4proto ", protocolNumbers[rule.Protocol]))
	}
	if len(rule.Ports) > 0 {
		words = append(words, "th dport", portList(rule.Ports))
	}
	if rule.Listeners != "" {
		words = append(words, fam.match, "daddr . th dport", f.group("listeners", rule.Listeners, fam, fam.addressType+" . inet_service",
			func(m netip.AddrPort) string { return fmt.Sprint(m.Addr(), " . ", m.Port()) }))
	}
	return strings.Join(append(words, "accept"), " "), true
}

// group returns a reference to the set of a group's members.
func (f filter) group(kind, group string, fam family, keyType string, key func(netip.AddrPort) string) string {
	name := kind + fam.suffix + "-" + digest(group)
	if f.sets[name] != nil {
		return "@" + name
	}
	elements := f.declare("set", name, "type "+keyType+";")
	remote := slices.DeleteFunc(slices.Clone(f.feed.Groups[group]), func(m netip.AddrPort) bool {
		return slices.ContainsFunc(f.feed.Ranges, func(own netip.Prefix) bool { return own.Contains(m.Addr()) })
	})
	for _, member := range append(remote, f.members[group]...) {
		if familyOf(member.Addr()) == fam {
			elements[key(member)] = ""
		}
	}
	return "@" + name
}

func portList(ranges []netpolicy.PortRange) string {
	list := make([]string, len(ranges))
	for i, r := range ranges {
		if list[i] = fmt.Sprint(r.First); r.Last != r.First {
			list[i] += fmt.Sprint("-", r.Last)
		}
	}
	if len(list) == 1 {
		return list[0]
	}
	return "{ " + strings.Join(list, ", ") + " }"
}

// digest makes a name that is safe in a script, and too long to be met on purpose.
func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return fmt.Sprintf("%x", sum[:10])
}

var notInNames = regexp.MustCompile(`[^a-zA-Z0-9./_-]`)

func comment(name string) string {
	const limit = 120
	return notInNames.ReplaceAllString(name[:min(len(name), limit)], "_")
}
