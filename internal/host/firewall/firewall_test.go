package firewall

import (
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

const uplinkSetUp = `
ip link add eth0 type veth peer name peer0
ip link set eth0 up; ip link set peer0 up
ip address add 192.168.7.2/24 dev eth0
`

type scenario struct {
	name, rules string
	pods        string
	// rule and fix are parts of the one expected Blocker. No rule means no Blocker.
	rule, fix string
	// effect is what the fix would do, where its program is not installed.
	effect string
}

func (s scenario) run(t *testing.T, prelude string, programs ...string) {
	hosttest.Isolated(t, func() {
		hosttest.Shell(t, uplinkSetUp+prelude+s.rules)
		var q Query
		if s.pods != "" {
			q.PodPrefix = netip.MustParsePrefix(s.pods)
		}
		blockers, err := Inspect(q)
		hosttest.Must(t, err)
		if s.rule != "" {
			if len(blockers) != 1 {
				t.Fatalf("got %q, want one blocker", blockers)
			}
			hosttest.WantText(t, blockers[0].Rule+".", s.rule)
			hosttest.WantText(t, blockers[0].Fix, s.fix)
			if s.effect == "" {
				s.effect = strings.Split(blockers[0].Fix, "`")[1]
			}
			hosttest.Shell(t, prelude+s.effect)
			blockers, err = Inspect(q)
		}
		if len(blockers) != 0 || err != nil {
			t.Errorf("got %q, %v; want nothing", blockers, err)
		}
	}, append(programs, "ip")...)
}

func load(ruleset string) string { return "nft -f - <<'END'\n" + ruleset + "\nEND\n" }

// forward loads a table with a forward chain, after the given declarations.
func forward(table, body string, declarations ...string) string {
	return load(fmt.Sprintf("table %s {\n%s\nchain transit { type filter hook forward priority 0; %s; }\n}", table, strings.Join(declarations, "\n"), body))
}

const firewalld = `table inet firewalld {
	chain filter_FORWARD_trusted { accept; }
	chain filter_FORWARD_public_allow { oifname "eth0" iifname "eth0" accept; }
	chain filter_FORWARD_public { jump filter_FORWARD_public_allow; reject with icmpx admin-prohibited; }
	chain filter_FORWARD_ZONES { iifname "eth0" goto filter_FORWARD_public; goto filter_FORWARD_public; }
	chain filter_FORWARD {
		type filter hook forward priority filter + 10; policy accept;
		ct state { established, related } accept
		ct status dnat accept
		iifname "lo" accept
		ct state invalid drop
		ip6 daddr { ::/96, ::ffff:0.0.0.0/96, 2002::/24 } reject with icmpv6 addr-unreachable
		jump filter_FORWARD_ZONES
		reject with icmpx admin-prohibited
	}
}`

func TestNftables(t *testing.T) {
	const established = "policy drop; ct state established,related accept; "
	for _, s := range []scenario{
		{name: "no rules"},
		{name: "open", rules: forward("inet f", "policy accept; ct state invalid drop; tcp dport 25 reject; udp dport 53 drop")},
		{name: "input only", rules: load("table inet f { chain input { type filter hook input priority 0; policy drop; }; }")},
		{name: "ours", rules: forward("inet atoll", "drop") + forward("inet atoll-policy", "drop") + forward("ip kube-proxy", "drop")},
		{name: "dormant", rules: forward("inet f", "policy drop", "flags dormant")},
		{name: "other family", rules: forward("ip6 f", "policy drop") + forward("inet g", "meta nfproto ipv6 drop")},
		{name: "conditions not understood", rules: forward("inet f",
			"limit rate over 9/second drop; rt mtu 99 drop; meta mark 7 drop; ct original ip saddr 10.9.9.9 drop; quota name q drop; fib saddr . iif oif missing drop",
			"quota q { over 1 mbytes }")},
		{name: "by interface", rules: forward("inet f", `policy drop; iifname { "atoll0", "atoll-vxlan" } accept; oifname "atoll*" accept`)},
		{name: "by index", rules: "ip link add atoll0 type bridge\n" + forward("inet f", "policy drop; iif atoll0 accept; oif atoll0 accept")},
		{name: "by set", rules: forward("inet f", established+"ip saddr @lan counter name c accept", "counter c {}",
			"set lan { type ipv4_addr; flags interval; elements = { 10.0.0.0/8, 172.16.0.0/12 }; }")},
		{name: "by range", rules: forward("ip f", established+"ip saddr != 10.0.0.0-10.250.0.9 drop; ip saddr 10.1.0.0-10.250.0.9 accept")},
		{name: "by pair", rules: forward("inet f", established+`iifname . oifname { "eth0" . "atoll0", "atoll-vxlan" . "atoll0" } accept; iifname "atoll0" accept`)},
		{name: "by return", rules: forward("inet f", "jump guard", "chain guard { ip saddr 10.244.0.0/16 return; ct state established return; drop; }")},

		{name: "policy", rules: forward("inet filter", established+"tcp dport 80 accept"),
			rule: "the drop policy of chain transit in nftables table inet filter blocks traffic from pods to other nodes' pods.", fix: "/etc/nftables.conf"},
		{name: "native table with iptables' name", rules: forward("ip filter", "policy drop"), rule: "nftables table ip filter"},
		{name: "through jumps", rules: forward("ip f", "jump a", "chain b { counter log reject; }", "chain a { goto b; accept; }"),
			rule: "rule handle 4 (reject) of chain b"},
		{name: "goto skips the rest", rules: forward("ip f", "policy drop; goto a; accept", "chain a { counter; }"), rule: "drop policy"},
		{name: "verdict map", rules: forward("inet f", "ct state vmap { established : accept, new : jump a }", "chain a { drop; }"), rule: "(drop) of chain a"},
		{name: "catch-all", rules: forward("inet f", `iifname vmap { "lo" : accept, * : drop }`), rule: "(drop) of chain transit"},
		{name: "set without the pods", rules: forward("inet f", "ip saddr != { 10.0.0.0/16, 192.168.0.0/16 } drop"), rule: "(drop)"},
		{name: "one way only", rules: forward("inet f", established+`iifname "atoll0" accept`), rule: "traffic from other nodes' pods"},
		{name: "no replies", rules: forward("inet f", "policy drop; ip saddr 10.244.0.0/16 accept"), rule: "replies"},
		{name: "doubt", rules: forward("inet f", "policy drop; meta mark 7 accept"), rule: "unless rule handle 2 of chain transit"},
		{name: "another range", pods: "10.42.0.0/16", rules: forward("inet f", established+"ip saddr 10.244.0.0/16 accept"), rule: "drop policy", fix: "10.42.0.0/16"},
		{name: "IPv6", pods: "fd00:10::/56", rules: forward("inet f", "policy drop; meta nfproto ipv4 accept"), rule: "drop policy", fix: "ip6 saddr"},
		{name: "firewalld", rules: load(firewalld), rule: "(managed by firewalld) blocks traffic from pods to other nodes' pods.", fix: "--zone=trusted --add-source=10.244.0.0/16",
			effect: "nft insert rule inet firewalld filter_FORWARD_ZONES ip saddr 10.244.0.0/16 goto filter_FORWARD_trusted"},
	} {
		t.Run(s.name, func(t *testing.T) { s.run(t, "", "nft") })
	}
}

const (
	docker = `
$T -P FORWARD DROP; $T -N DOCKER-USER; $T -A DOCKER-USER -j RETURN; $T -A FORWARD -j DOCKER-USER
$T -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
$T -A FORWARD -i docker0 ! -o docker0 -j ACCEPT
`
	ufw = `
$T -P FORWARD DROP; $T -N ufw-before-forward; $T -N ufw-user-forward; $T -A FORWARD -j ufw-before-forward
$T -A ufw-before-forward -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
$T -A ufw-before-forward -p icmp --icmp-type 8 -j ACCEPT
$T -A ufw-before-forward -j ufw-user-forward
`
)

func TestIptables(t *testing.T) {
	for _, kind := range []string{"nft", "legacy"} {
		program := "iptables-" + kind
		for _, s := range []scenario{
			{name: "open", rules: `$T -A FORWARD; $T -A FORWARD -p tcp --dport 25 -j DROP; $T -A FORWARD -p udp -j DROP; $T -A FORWARD -f -j DROP
				$T -A FORWARD -m conntrack ! --ctstate NEW,ESTABLISHED -j DROP; $T -A FORWARD ! -s 10.0.0.0/8 ! -d 10.0.0.0/8 -j DROP; $T -P INPUT DROP`},
			{name: "kube-proxy", rules: "$T -N KUBE-FORWARD; $T -A KUBE-FORWARD -j DROP; $T -A FORWARD -j KUBE-FORWARD"},
			{name: "by interface", rules: "$T -P FORWARD DROP; $T -A FORWARD -i atoll+ -m comment --comment pods -j ACCEPT; $T -A FORWARD -o atoll0 -j ACCEPT"},
			{name: "policy", rules: "$T -P FORWARD DROP", rule: "the drop policy of chain FORWARD in " + program + " table filter", fix: program + " -I FORWARD"},
			{name: "final reject", rules: "$T -A FORWARD -m state --state ESTABLISHED -j ACCEPT; $T -A FORWARD -j LOG; $T -A FORWARD -j REJECT",
				rule: "rule 3 (reject) of chain FORWARD"},
			{name: "jump", rules: "$T -N site; $T -A site -i eth0 -j DROP; $T -A FORWARD -j site", rule: "rule 1 (drop) of chain site"},
			{name: "goto", rules: "$T -P FORWARD DROP; $T -N site; $T -A FORWARD -g site; $T -A FORWARD -j ACCEPT", rule: "drop policy"},
			{name: "mangle", rules: "$T -t mangle -A FORWARD -j DROP", rule: "table mangle", fix: "-t mangle"},
			{name: "IPv6", pods: "fd00:10::/56", rules: "$T6 -N site; $T6 -A site -s fd00::/8 -p tcp -j REJECT; $T6 -A FORWARD -g site",
				rule: "(reject) of chain site", fix: "ip6tables-" + kind},
			{name: "Docker", rules: docker, rule: "(managed by Docker) blocks traffic from pods to other nodes' pods.", fix: "-I DOCKER-USER"},
			{name: "Docker beside disabled ufw", rules: docker + ufw + "$T -F ufw-before-forward", rule: "Docker"},
			{name: "ufw", rules: docker + ufw, rule: "(managed by ufw) blocks traffic from pods to other nodes' pods.", fix: "allow from 10.244.0.0/16",
				effect: "$T -I ufw-user-forward -s 10.244.0.0/16 -j ACCEPT; $T -I ufw-user-forward -d 10.244.0.0/16 -j ACCEPT"},
		} {
			t.Run(kind+" "+s.name, func(t *testing.T) { s.run(t, fmt.Sprintf("T=%s T6=ip6tables-%s\n", program, kind), program) })
		}
	}
}

func TestKubeProxysTableIsNotRead(t *testing.T) {
	hosttest.Isolated(t, func() {
		hosttest.Shell(t, "iptables-nft -P FORWARD DROP; iptables-nft -t nat -A POSTROUTING\n"+load(firewalld))
		allocations := func() uint64 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			if blockers, err := Inspect(Query{}); len(blockers) != 2 || err != nil {
				t.Fatalf("got %q, %v; want two blockers", blockers, err)
			}
			runtime.ReadMemStats(&after)
			return after.Mallocs - before.Mallocs
		}
		const services = 3000
		without := allocations()
		hosttest.Shell(t, fmt.Sprintf(`{ echo add table ip kube-proxy; seq -f 'add chain ip kube-proxy service-%%g { drop; }' %d; } | nft -f -`, services))
		if with := allocations(); with > without+services/2 {
			t.Errorf("%d allocations with kube-proxy's table, %d without", with, without)
		}
		if made := hosttest.Shell(t, "cat /proc/net/ip_tables_names"); made != "" {
			t.Errorf("Inspect made the legacy tables %q", made)
		}
	}, "nft", "iptables-nft")
}
