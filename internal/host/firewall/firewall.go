// Package firewall finds the host's own firewall rules that drop pod traffic.
//
// An accept in one netfilter table cannot overrule a drop in another, so atoll
// cannot fix this itself. It walks a few typical packets through every foreign
// forward chain, and names what drops them and the commands that let them pass.
package firewall

import (
	"errors"
	"fmt"
	"net/netip"
)

// Query describes the pod network to ask about.
type Query struct {
	// PodPrefix is the cluster's pod range, 10.244.0.0/16 if unset. Ask once for each address family.
	PodPrefix netip.Prefix
	// Uplink names the interface that leads to other nodes. If empty, the broadest route's is taken.
	Uplink string
}

// Blocker is a foreign rule or policy that drops forwarded pod traffic.
type Blocker struct {
	// Rule says which table, chain and rule or policy drops what.
	Rule string
	// Fix says what to do. Its first part in backquotes is a shell command that does it.
	Fix string
}

// Inspect returns at most one Blocker for each forward chain of nftables,
// iptables-nft and iptables-legacy. It needs root, and changes nothing. If one
// of them cannot be read, the others' blockers come with the error.
func Inspect(q Query) ([]Blocker, error) {
	pods := q.PodPrefix.Masked()
	if !pods.IsValid() {
		pods = netip.MustParsePrefix("10.244.0.0/16")
	}
	packets := samplePackets(pods, q.Uplink)

	blockers, nftErr := inspectNftables(pods, packets)
	if nftErr != nil {
		nftErr = fmt.Errorf("read the nftables rules: %w", nftErr)
	}
	legacy, legacyErr := inspectLegacy(pods, packets)
	if legacyErr != nil {
		legacyErr = fmt.Errorf("read the iptables-legacy rules: %w", legacyErr)
	}
	return append(blockers, legacy...), errors.Join(nftErr, legacyErr)
}

func findBlockers(hooks []hook, pods netip.Prefix, packets []packet) ([]Blocker, error) {
	var blockers []Blocker
	for _, h := range hooks {
		for _, p := range packets {
			w := walk{hook: h, packet: p}
			dropped, err := w.run()
			if err != nil {
				return blockers, err
			}
			if dropped {
				blockers = append(blockers, w.blocker(pods))
				break
			}
		}
	}
	return blockers, nil
}
