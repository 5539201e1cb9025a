package enforce

import (
	"fmt"
	"net"
	"net/netip"
)

// beforeIPRules is ahead of the point where br_netfilter shows a frame to the inet table.
const beforeIPRules = -200

// guardTable builds the bridge table. The inet table tells pods apart by their addresses, and this one
// makes that sound: a pod sends only as itself, and an isolated one gets only what is addressed to it.
func guardTable(pods []localPod) table {
	t := newTable("bridge")
	senders, receivers := t.declare("map", "senders", "type ifname : verdict;"), t.declare("map", "receivers", "type ifname : verdict;")
	taken := t.declare("set", "hardware", "type ether_addr;")
	for _, pod := range pods {
		if pod.port == "" {
			continue
		}
		port, name := fmt.Sprintf("%q", pod.port), digest(pod.port)
		taken[pod.hardware.String()] = ""
		senders[port], t.chains["from-"+name] = "goto from-"+name, &chain{rules: sentAsItself(pod)}
		if pod.closed || len(pod.Ingress) > 0 {
			receivers[port], t.chains["to-"+name] = "goto to-"+name, &chain{rules: addressedTo(pod)}
		}
	}
	t.hook("prerouting", "prerouting", beforeIPRules, "iifname vmap @senders")
	t.hook(sentinel, "forward", beforeIPRules, "oifname vmap @receivers")
	return t
}

func sentAsItself(pod localPod) []string {
	rules := []string{
		// A frame with a VLAN tag, even tag 0, would pass the inet table unseen.
		"ether type != { ip, ip6, arp } drop",
		fmt.Sprintf("ether saddr != %s ether saddr @hardware drop", pod.hardware),
	}
	local := linkLocal(pod.hardware)
	// An advertisement names the address that it claims after eight bytes.
	claims := fmt.Sprintf("icmpv6 type nd-neighbor-advert @th,64,128 != 0x%x", local.AsSlice())
	var own []string
	for _, addr := range pod.addresses {
		if own = append(own, fmt.Sprintf("%s saddr %s accept", familyOf(addr).match, addr)); addr.Is4() {
			own = append(own, fmt.Sprintf("arp saddr ip %s accept", addr))
		} else {
			claims += fmt.Sprintf(" @th,64,128 != 0x%x", addr.AsSlice())
		}
	}
	return append(append(append(rules, claims+" drop"), own...),
		fmt.Sprintf("ip6 saddr != %s ip6 saddr != :: drop", local), neighbourDiscovery, listenerReports, "drop")
}

func addressedTo(pod localPod) (rules []string) {
	for _, addr := range pod.addresses {
		rules = append(rules, fmt.Sprintf("%s daddr %s accept", familyOf(addr).match, addr))
	}
	return append(rules, "ether type arp accept", neighbourDiscovery, "drop")
}

// linkLocal returns the address that the kernel derives from a hardware address.
func linkLocal(h net.HardwareAddr) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 8: h[0] ^ 2, 9: h[1], 10: h[2], 11: 0xff, 12: 0xfe, 13: h[3], 14: h[4], 15: h[5]})
}
