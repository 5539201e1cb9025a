package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	divertMark  = 1
	divertTable = 100
	// destinationOffset is where an IPv4 header has its destination.
	destinationOffset = 16
)

// Divert makes the router hand all TCP and UDP that is bound for outside
// the lab to the transparent sockets at the given address of its own.
func Divert(to netip.AddrPort) error {
	lo, err := bringUp("lo")
	if err != nil {
		return err
	}
	local := &netlink.Route{LinkIndex: lo.Attrs().Index, Dst: ipNet(everywhere), Table: divertTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}
	if err := netlink.RouteAdd(local); err != nil {
		return fmt.Errorf("add the route for egress: %w", err)
	}
	rule := netlink.NewRule()
	rule.Mark, rule.Table = divertMark, divertTable
	if err := netlink.RuleAdd(rule); err != nil {
		return fmt.Errorf("add the routing rule for egress: %w", err)
	}

	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "egress"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "divert",
		Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: divertRule(protocol, to)})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("egress needs a kernel with nftables and its tproxy module: %w", err)
	}
	return nil
}

// divertRule is "meta l4proto PROTOCOL ip daddr != SEGMENTS tproxy to TO meta mark set 1".
func divertRule(protocol byte, to netip.AddrPort) []expr.Any {
	rule := []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
	}
	for _, prefix := range prefixes {
		length := prefix.Bits() / 8
		rule = append(rule,
			&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: uint32(length), DestRegister: 1},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: prefix.Addr().AsSlice()[:length]},
		)
	}
	return append(rule,
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegAddr: 1, RegPort: 2},
		&expr.Immediate{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, divertMark)},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1},
	)
}
