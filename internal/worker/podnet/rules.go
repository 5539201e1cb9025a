package podnet

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/netnames"
)

const (
	natChain = "postrouting"
	// portOffset is where a TCP or UDP header has its destination.
	portOffset = 2
)

// family holds what rules need to know of an IP version.
type family struct {
	table                           nftables.TableFamily
	sourceOffset, destinationOffset uint32
	multicast                       netip.Prefix
}

func familyOf(addr netip.Addr) family {
	if addr.Is6() {
		return family{nftables.TableFamilyIPv6, 8, 24, netip.MustParsePrefix("ff00::/8")}
	}
	return family{nftables.TableFamilyIPv4, 12, 16, netip.MustParsePrefix("224.0.0.0/4")}
}

// Rules is the content of atoll's nftables tables, one for each family.
type Rules struct {
	// Masquerade lists the ranges whose traffic leaves the cluster under the node's address.
	Masquerade []netip.Prefix
	// DNS is where the node's DNS server listens.
	DNS netip.AddrPort
	// GuardDNSFor is the pod range, if these rules and not the server itself keep outsiders from it.
	GuardDNSFor netip.Prefix
}

// Apply replaces the tables in one transaction.
func (r Rules) Apply() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	rules := map[family][][]expr.Any{familyOf(r.DNS.Addr()): {r.ownQueries()}}
	for _, pods := range r.Masquerade {
		rules[familyOf(pods.Addr())] = append(rules[familyOf(pods.Addr())], outbound(pods))
	}
	for family, list := range rules {
		table := &nftables.Table{Family: family.table, Name: netnames.Table}
		conn.AddTable(table)
		conn.DelTable(table)
		conn.AddTable(table)
		chain := conn.AddChain(&nftables.Chain{
			Table: table, Name: natChain, Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting,
			// Ahead of kube-proxy, as the first chain to translate a connection decides.
			Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource - 10),
		})
		for _, rule := range list {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
		}
		if r.GuardDNSFor.IsValid() && family == familyOf(r.DNS.Addr()) {
			r.guardDNS(conn, table)
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %s: %w", netnames.Table, err)
	}
	return nil
}

// ownQueries is `oiftype loopback ip daddr DNS th dport PORT snat to DNS`. The DNS server
// answers the node's address, but kube-proxy's masquerade would pick any of the host's.
func (r Rules) ownQueries() []expr.Any {
	rule := []expr.Any{
		&expr.Meta{Key: expr.MetaKeyOIFTYPE, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.NativeEndian.PutUint16(unix.ARPHRD_LOOPBACK)},
	}
	return append(append(rule, r.toDNS()...),
		&expr.Immediate{Register: 1, Data: r.DNS.Addr().AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(familyOf(r.DNS.Addr()).table), RegAddrMin: 1},
	)
}

// toDNS is `ip daddr DNS th dport PORT`.
func (r Rules) toDNS() []expr.Any {
	addr := r.DNS.Addr()
	return append(match(familyOf(addr).destinationOffset, expr.CmpOpEq, netip.PrefixFrom(addr, addr.BitLen())),
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2, DestRegister: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.BigEndian.PutUint16(r.DNS.Port())},
	)
}

// outbound is `ip saddr PODS ip daddr != PODS ip daddr != MULTICAST masquerade fully-random`.
func outbound(pods netip.Prefix) []expr.Any {
	f := familyOf(pods.Addr())
	rule := match(f.sourceOffset, expr.CmpOpEq, pods)
	rule = append(rule, match(f.destinationOffset, expr.CmpOpNeq, pods)...)
	rule = append(rule, match(f.destinationOffset, expr.CmpOpNeq, f.multicast)...)
	return append(rule, &expr.Masq{FullyRandom: true})
}

func match(offset uint32, op expr.CmpOp, prefix netip.Prefix) []expr.Any {
	network := address.IPNet(prefix)
	size := uint32(len(network.IP))
	return []expr.Any{
		&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size, DestRegister: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: network.Mask, Xor: make([]byte, size)},
		&expr.Cmp{Op: op, Register: 1, Data: network.IP},
	}
}

// Present reports whether atoll's rules are in the kernel.
func (r Rules) Present() bool {
	for _, pods := range r.Masquerade {
		if !HasRules(pods.Addr(), netnames.Table, natChain) {
			return false
		}
	}
	return len(r.Masquerade) > 0 || HasRules(r.DNS.Addr(), netnames.Table, natChain)
}

// HasRules reports whether a chain of a table for the family of like exists and has not been flushed.
func HasRules(like netip.Addr, table, chain string) bool {
	conn, err := nftables.New()
	if err != nil {
		return false
	}
	t := &nftables.Table{Family: familyOf(like).table, Name: table}
	rules, err := conn.GetRules(t, &nftables.Chain{Table: t, Name: chain})
	return err == nil && len(rules) > 0
}
