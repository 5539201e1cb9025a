package podnet

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/netnames"
)

const (
	natChain = "postrouting"
	// Offsets in the IPv4 and the TCP or UDP header.
	sourceOffset, destinationOffset, portOffset = 12, 16, 2
)

// Rules is the content of atoll's nftables table.
type Rules struct {
	// Masquerade is the range whose traffic leaves the cluster under the node's address. It may be unset.
	Masquerade netip.Prefix
	// DNS is where the node's DNS server listens.
	DNS netip.AddrPort
}

// Apply replaces the table in one transaction.
func (r Rules) Apply() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: netnames.Table}
	conn.AddTable(table)
	conn.DelTable(table)
	conn.AddTable(table)
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: natChain, Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting,
		// Ahead of kube-proxy, as the first chain to translate a connection decides.
		Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource - 10),
	})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: r.ownQueries()})
	if r.Masquerade.IsValid() {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: r.outbound()})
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
	rule = append(rule, match(destinationOffset, expr.CmpOpEq, netip.PrefixFrom(r.DNS.Addr(), 32))...)
	return append(rule,
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2, DestRegister: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.BigEndian.PutUint16(r.DNS.Port())},
		&expr.Immediate{Register: 1, Data: r.DNS.Addr().AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	)
}

// outbound is `ip saddr PODS ip daddr != PODS ip daddr != 224.0.0.0/4 masquerade fully-random`.
func (r Rules) outbound() []expr.Any {
	rule := match(sourceOffset, expr.CmpOpEq, r.Masquerade)
	rule = append(rule, match(destinationOffset, expr.CmpOpNeq, r.Masquerade)...)
	rule = append(rule, match(destinationOffset, expr.CmpOpNeq, netip.MustParsePrefix("224.0.0.0/4"))...)
	return append(rule, &expr.Masq{FullyRandom: true})
}

func match(offset uint32, op expr.CmpOp, prefix netip.Prefix) []expr.Any {
	network := address.IPNet(prefix)
	return []expr.Any{
		&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4, DestRegister: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: network.Mask, Xor: make([]byte, 4)},
		&expr.Cmp{Op: op, Register: 1, Data: network.IP},
	}
}

// Present reports whether atoll's rules are in the kernel.
func (Rules) Present() bool { return HasRules(netnames.Table, natChain) }

// HasRules reports whether a chain of an IPv4 table exists and has not been flushed.
func HasRules(table, chain string) bool {
	conn, err := nftables.New()
	if err != nil {
		return false
	}
	t := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: table}
	rules, err := conn.GetRules(t, &nftables.Chain{Table: t, Name: chain})
	return err == nil && len(rules) > 0
}

// EnableForwarding lets the host route for its pods, and lets Services work between pods on one bridge.
func EnableForwarding(bridged bool) error {
	err := switchOn("/proc/sys/net/ipv4/ip_forward")
	if !bridged || err != nil {
		return err
	}
	if err = switchOn("/proc/sys/net/bridge/bridge-nf-call-iptables"); errors.Is(err, fs.ErrNotExist) {
		return errors.New("the kernel module br_netfilter is not loaded, so pods cannot reach Services on their own node; run `modprobe br_netfilter`")
	}
	return err
}

func switchOn(sysctl string) error {
	if value, err := os.ReadFile(sysctl); err != nil || bytes.HasPrefix(value, []byte("1")) {
		return err
	}
	return os.WriteFile(sysctl, []byte("1"), 0o644)
}
