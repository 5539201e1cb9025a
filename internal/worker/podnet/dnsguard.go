package podnet

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

const dnsGuardChain = "dns"

// podLinks begin the names of the links by which the usual network plugins attach pods.
var podLinks = []string{"antrea", "azv", "cali", "cilium", "cni", "eni", "kube-", "lxc", "ovn", "veth", "weave"}

// guardDNS drops queries unless they are from the pod range, the host, or a pod's link. Another
// plugin's pods may have any address, so the server cannot tell them from outsiders.
func (r Rules) guardDNS(conn *nftables.Conn, table *nftables.Table) {
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: dnsGuardChain, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
	})
	add := func(verdict expr.VerdictKind, condition ...expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(r.toDNS(), condition, []expr.Any{&expr.Verdict{Kind: verdict}})})
	}
	add(expr.VerdictAccept, match(familyOf(r.DNS.Addr()).sourceOffset, expr.CmpOpEq, r.GuardDNSFor)...)
	for _, start := range append([]string{"lo\x00"}, podLinks...) {
		add(expr.VerdictAccept, &expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(start)})
	}
	add(expr.VerdictDrop)
}
