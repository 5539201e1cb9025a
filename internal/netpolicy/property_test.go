package netpolicy_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/netpolicy"
	"atoll.dev/atoll/internal/netpolicy/compile"
)

// check draws the same worlds in every run, unless RAPID_SEED or RAPID_CHECKS ask for others.
func check(t *testing.T, worlds string, property func(*rapid.T, world)) {
	hosttest.Must(t, flag.Set("rapid.seed", cmp.Or(os.Getenv("RAPID_SEED"), "1")))
	hosttest.Must(t, flag.Set("rapid.checks", cmp.Or(os.Getenv("RAPID_CHECKS"), worlds)))
	hosttest.Must(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, func(t *rapid.T) { property(t, drawWorld(t)) })
}

// published returns this node's feed as it arrives there, made from pods as the leader keeps them.
func published(t rapid.TB, compiler *compile.Compiler, cluster compile.Cluster) (feed netpolicy.Feed) {
	cluster.Pods = slices.Clone(cluster.Pods)
	for i, pod := range cluster.Pods {
		cluster.Pods[i] = pod.DeepCopy()
		compile.TrimPod(cluster.Pods[i])
	}
	feeds, err := compiler.Feeds(cluster)
	if err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(feeds[thisNode])
	if err == nil {
		err = json.Unmarshal(data, &feed)
	}
	if err != nil {
		t.Fatal(err)
	}
	return feed
}

// tally keeps a property from holding only because the worlds are dull.
type tally map[bool]int

func (n tally) check(t *testing.T) {
	t.Logf("%d connections allowed, %d denied", n[true], n[false])
	if least := (n[true] + n[false]) / 10; n[true] <= least || n[false] <= least {
		t.Error("too few of one kind")
	}
}

func TestFeedsAgreeWithTheReference(t *testing.T) {
	var compiler compile.Compiler
	verdicts := tally{}
	check(t, "1000", func(t *rapid.T, w world) {
		feed := published(t, &compiler, w.Cluster)
		for _, c := range w.connections() {
			want := w.allows(c)
			if verdicts[want]++; feedAllows(feed, c) != want {
				t.Fatalf("%s: the reference says %t of\n%+v", c, want, feed)
			}
		}
	})
	verdicts.check(t)
}

// feedAllows reads a feed as its types' comments say.
func feedAllows(feed netpolicy.Feed, c connection) bool {
	entry := func(e end) netpolicy.Pod {
		if i := slices.IndexFunc(feed.Pods, func(p netpolicy.Pod) bool { return e.pod != nil && p.UID == string(e.pod.UID) }); i >= 0 {
			return feed.Pods[i]
		}
		return netpolicy.Pod{}
	}
	member := func(group string, e end, port uint16) bool {
		if slices.ContainsFunc(feed.Ranges, func(r netip.Prefix) bool { return r.Contains(e.addr) }) {
			return slices.Contains(entry(e).Groups, netpolicy.Membership{Group: group, Port: port})
		}
		return slices.Contains(feed.Groups[group], netip.AddrPortFrom(e.addr, port))
	}
	matches := func(rules []netpolicy.Rule, other end) bool {
		return slices.ContainsFunc(rules, func(r netpolicy.Rule) bool {
			return (r.Peers == "" || member(r.Peers, other, 0)) && (r.Listeners == "" || member(r.Listeners, c.to, c.port)) &&
				cmp.Or(r.Protocol, c.protocol) == c.protocol &&
				anyOrNone(r.Blocks, func(b netip.Prefix) bool { return b.Contains(other.addr) }) &&
				anyOrNone(r.Ports, func(p netpolicy.PortRange) bool { return p.First <= c.port && c.port <= p.Last })
		})
	}
	return c.from.addr == c.to.addr ||
		anyOrNone(entry(c.to).Ingress, func(name string) bool { return matches(feed.Policies[name].Ingress, c.from) }) &&
			anyOrNone(entry(c.from).Egress, func(name string) bool {
				return matches(feed.Policies[name].Egress, c.to) ||
					netip.AddrPortFrom(c.to.addr, c.port) == nodeDNS && slices.Contains(feed.Policies[name].DNS, c.protocol)
			})
}

// Each world's rules are made from those of the one before, so this covers the changes too.
func TestPacketsAgreeWithTheReference(t *testing.T) {
	onNode(t, func(n *node) {
		verdicts := tally{}
		check(t, "100", func(t *rapid.T, w world) {
			n.become(t, w)
			for _, c := range w.connections() {
				want, p := w.allows(c), n.packet(c.from.addr, c.to.addr, c.protocol, c.port)
				if verdicts[want]++; n.delivers(p) != want {
					t.Fatalf("%s: the reference says %t of\n%s", c, want, n.ruleset())
				}
				// The node itself has no socket to answer from.
				if c.protocol == corev1.ProtocolUDP && !slices.Contains(nodeAddrs, c.to.addr) && want && !n.delivers(p.reply()) {
					t.Fatalf("%s: the reply was dropped by\n%s", c, n.ruleset())
				}
			}
		})
		verdicts.check(t)
		if replaced := n.transactions("delete table inet"); replaced != n.fromScratch {
			t.Errorf("the table was replaced %d times, want %d: a change was refused", replaced, n.fromScratch)
		}
	})
}
