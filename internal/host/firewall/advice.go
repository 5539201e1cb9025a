package firewall

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
)

// blocker describes a walk that ended in a drop. A firewall manager is known by
// the chains that the packet passed, because only an accept in those comes in time.
func (w *walk) blocker(pods netip.Prefix) Blocker {
	h := w.hook
	table := h.table
	if h.tool == nft {
		table = h.family + " " + h.table
	}
	var manager, fix string
	switch {
	case h.table == "firewalld" || w.passed("FORWARD_ZONES", "FORWARD_IN_ZONES"):
		manager = " (managed by firewalld)"
		fix = fmt.Sprintf("run `firewall-cmd --permanent --zone=trusted --add-source=%s && firewall-cmd --reload`", pods)
	case w.passed("ufw-user-forward", "ufw6-user-forward"):
		manager = " (managed by ufw)"
		fix = fmt.Sprintf("run `ufw route prepend allow from %[1]s && ufw route prepend allow to %[1]s`", pods)
	case h.tool != nft && w.passed("DOCKER-USER"):
		manager = " (managed by Docker)"
		fix = fmt.Sprintf(`run %s, and again at every boot; Docker 28 and later set no drop policy if /etc/docker/daemon.json has "ip-forward-no-drop": true`,
			h.iptablesCommands("DOCKER-USER", pods))
	case h.tool != nft:
		fix = fmt.Sprintf("run %s, and add the same rules to those that the host loads at boot", h.iptablesCommands(h.chain, pods))
	default:
		fix = fmt.Sprintf("run %s, and add the same rules to the file that the host loads at boot, usually /etc/nftables.conf", h.nftCommands(pods))
	}
	text := fmt.Sprintf("%s in %s table %s%s blocks %s", w.culprit, h.tool, table, manager, w.packet.traffic)
	if w.doubt != "" {
		text += fmt.Sprintf(", unless %s, which atoll cannot evaluate, lets it pass", w.doubt)
	}
	return Blocker{Rule: text, Fix: fix}
}

func (w *walk) passed(chains ...string) bool {
	return slices.ContainsFunc(w.visited, func(name string) bool { return slices.Contains(chains, name) })
}

func (h hook) nftCommands(pods netip.Prefix) string {
	protocol := "ip"
	if pods.Addr().Is6() {
		protocol = "ip6"
	}
	insert := fmt.Sprintf("nft insert rule %s %s %s %s", h.family, h.table, h.chain, protocol)
	return fmt.Sprintf("`%[1]s saddr %[2]s accept && %[1]s daddr %[2]s accept`", insert, pods)
}

func (h hook) iptablesCommands(chain string, pods netip.Prefix) string {
	program := string(h.tool)
	if pods.Addr().Is6() {
		program = strings.Replace(program, "iptables", "ip6tables", 1)
	}
	// A host with only one kind of iptables may lack the longer name.
	if _, err := exec.LookPath(program); err != nil {
		program, _, _ = strings.Cut(program, "-")
	}
	if h.table != "filter" {
		program += " -t " + h.table
	}
	return fmt.Sprintf("`%[1]s -I %[2]s -s %[3]s -j ACCEPT && %[1]s -I %[2]s -d %[3]s -j ACCEPT`", program, chain, pods)
}
