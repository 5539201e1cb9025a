package compile

import (
	"cmp"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	netutils "k8s.io/utils/net"

	"atoll.dev/atoll/internal/netpolicy"
)

// readBlock returns the prefixes that are left of a block without its exceptions.
func readBlock(block networkingv1.IPBlock) ([]netip.Prefix, error) {
	whole, err := readPrefix(block.CIDR)
	if err != nil {
		return nil, err
	}
	holes := make([]netip.Prefix, len(block.Except))
	for i, except := range block.Except {
		if holes[i], err = readPrefix(except); err != nil {
			return nil, err
		}
	}
	return subtract(whole, holes), nil
}

// readPrefix is as lenient as the API was with older objects, which may have leading zeros or host bits.
func readPrefix(cidr string) (netip.Prefix, error) {
	_, network, err := netutils.ParseCIDRSloppy(cidr)
	if err != nil {
		return netip.Prefix{}, err
	}
	return netip.ParsePrefix(network.String())
}

func subtract(whole netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	var inside []netip.Prefix
	for _, hole := range holes {
		if !hole.Overlaps(whole) {
			continue
		}
		if hole.Bits() <= whole.Bits() {
			return nil
		}
		inside = append(inside, hole)
	}
	if len(inside) == 0 {
		return []netip.Prefix{whole}
	}
	bits, octets := whole.Bits(), whole.Addr().AsSlice()
	octets[bits/8] |= 0x80 >> (bits % 8)
	upper, _ := netip.AddrFromSlice(octets)
	return append(subtract(netip.PrefixFrom(whole.Addr(), bits+1), inside), subtract(netip.PrefixFrom(upper, bits+1), inside)...)
}

// outermost drops the prefixes that lie in another, as an nftables set takes no overlap.
func outermost(prefixes []netip.Prefix) (kept []netip.Prefix) {
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
	})
	for _, prefix := range prefixes {
		if len(kept) == 0 || !kept[len(kept)-1].Overlaps(prefix) {
			kept = append(kept, prefix)
		}
	}
	return kept
}

// merge joins the ranges that overlap.
func merge(ranges []netpolicy.PortRange) (merged []netpolicy.PortRange) {
	slices.SortFunc(ranges, func(a, b netpolicy.PortRange) int { return cmp.Compare(a.First, b.First) })
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && r.First <= merged[last].Last {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}
