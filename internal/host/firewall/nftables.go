package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/netnames"
)

// NoNftables reports whether err is how a kernel without nftables answers a request for its tables.
func NoNftables(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)
}

func inspectNftables(pods netip.Prefix, packets []packet) ([]Blocker, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if NoNftables(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()

	var hooks []hook
	for _, family := range []uint8{unix.NFPROTO_INET, family(pods)} {
		found, err := nftConn{conn}.forwardHooks(family)
		if err != nil {
			return nil, err
		}
		hooks = append(hooks, found...)
	}
	return findBlockers(hooks, pods, packets)
}

func (c nftConn) forwardHooks(family uint8) ([]hook, error) {
	tables, err := c.foreignTables(family)
	if err != nil {
		return nil, err
	}
	var hooks []hook
	// The kernel lists chains only by whole families, kube-proxy's included.
	// So they are listed at most once, and only for a table whose chains' names cannot be known.
	var listed []attributes
	for _, t := range tables {
		manager := iptablesNft
		chains, err := t.iptablesChain()
		if err == nil && chains == nil {
			if listed == nil {
				listed, err = c.get(unix.NFT_MSG_GETCHAIN, netlink.Dump, family)
			}
			manager, chains = nft, listed
		}
		if err != nil {
			return nil, err
		}
		for _, chain := range chains {
			if chain.text(unix.NFTA_CHAIN_TABLE) == t.name && chain.nested(unix.NFTA_CHAIN_HOOK).number(unix.NFTA_HOOK_HOOKNUM) == unix.NF_INET_FORWARD {
				hooks = append(hooks, t.hook(manager, chain))
			}
		}
	}
	return hooks, nil
}

func (c nftConn) foreignTables(family uint8) ([]*nftTable, error) {
	listed, err := c.get(unix.NFT_MSG_GETTABLE, netlink.Dump, family)
	if NoNftables(err) {
		return nil, nil
	}
	ours := []string{netnames.Table, netnames.PolicyTable, netnames.KubeProxyTable, netnames.HostPortTable}
	var tables []*nftTable
	for _, table := range listed {
		name := table.text(unix.NFTA_TABLE_NAME)
		if !slices.Contains(ours, name) && table.number(unix.NFTA_TABLE_FLAGS)&unix.NFT_TABLE_F_DORMANT == 0 {
			tables = append(tables, &nftTable{conn: c, family: family, name: name, chains: map[string][]rule{}})
		}
	}
	return tables, err
}

// nftTable reads a table's chains as packets reach them.
type nftTable struct {
	conn   nftConn
	family uint8
	name   string
	chains map[string][]rule
}

// iptablesChain returns a chain that shows the table to be iptables', which is FORWARD if the table has one.
func (t *nftTable) iptablesChain() ([]attributes, error) {
	if t.family == unix.NFPROTO_INET || !slices.Contains([]string{"filter", "mangle", "nat", "raw", "security"}, t.name) {
		return nil, nil
	}
	for _, name := range []string{"FORWARD", "KUBE-IPTABLES-HINT", "INPUT", "OUTPUT", "PREROUTING", "POSTROUTING"} {
		chain, err := t.conn.get(unix.NFT_MSG_GETCHAIN, 0, t.family,
			textAttribute(unix.NFTA_CHAIN_TABLE, t.name), textAttribute(unix.NFTA_CHAIN_NAME, name))
		if chain != nil || err != nil {
			return chain, err
		}
	}
	return nil, nil
}

func (t *nftTable) hook(manager tool, chain attributes) hook {
	return hook{
		tool:        manager,
		family:      map[uint8]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}[t.family],
		table:       t.name,
		chain:       chain.text(unix.NFTA_CHAIN_NAME),
		policyDrops: chain.number(unix.NFTA_CHAIN_POLICY) == netfilterDrop,
		rules:       func(name string) ([]rule, error) { return t.rules(name, manager) },
	}
}

func (t *nftTable) rules(chain string, manager tool) ([]rule, error) {
	if rules, known := t.chains[chain]; known {
		return rules, nil
	}
	listed, err := t.conn.get(unix.NFT_MSG_GETRULE, netlink.Dump, t.family,
		textAttribute(unix.NFTA_RULE_TABLE, t.name), textAttribute(unix.NFTA_RULE_CHAIN, chain))
	if err != nil {
		return nil, err
	}
	rules := make([]rule, len(listed))
	for i, r := range listed {
		expressions := parseExpressions(r.nested(unix.NFTA_RULE_EXPRESSIONS))
		rules[i].apply = func(p packet) (answer, verdict) { return evaluate(t, expressions, p) }
		rules[i].label = fmt.Sprintf("rule %d", i+1)
		if manager == nft {
			rules[i].label = fmt.Sprintf("rule handle %d", r.number(unix.NFTA_RULE_HANDLE))
		}
	}
	t.chains[chain] = rules
	return rules, nil
}

// keyLength returns 0 if the set cannot be read.
func (t *nftTable) keyLength(set string) int {
	found, err := t.conn.get(unix.NFT_MSG_GETSET, 0, t.family,
		textAttribute(unix.NFTA_SET_TABLE, t.name), textAttribute(unix.NFTA_SET_NAME, set))
	if err != nil || len(found) == 0 {
		return 0
	}
	return int(found[0].number(unix.NFTA_SET_KEY_LEN))
}

// lookUp has the kernel search a set, which may be a block list of any size.
func (t *nftTable) lookUp(set string, key []byte) (element attributes, found answer) {
	byKey, err := wrap(netlink.Attribute{Type: unix.NFTA_DATA_VALUE, Data: key}, unix.NFTA_SET_ELEM_KEY)
	if err == nil {
		element, err = t.element(set, byKey)
	}
	if err != nil {
		return nil, maybe
	}
	if element == nil {
		// An error here comes from a kernel that has no catch-all elements.
		const catchAll = 2
		element, _ = t.element(set, netlink.Attribute{Type: unix.NFTA_SET_ELEM_FLAGS, Data: []byte{0, 0, 0, catchAll}})
	}
	return element, answerOf(element != nil)
}

func (t *nftTable) element(set string, selector netlink.Attribute) (attributes, error) {
	list, err := wrap(selector, unix.NFTA_LIST_ELEM, unix.NFTA_SET_ELEM_LIST_ELEMENTS)
	if err != nil {
		return nil, err
	}
	found, err := t.conn.get(unix.NFT_MSG_GETSETELEM, 0, t.family,
		textAttribute(unix.NFTA_SET_ELEM_LIST_TABLE, t.name), textAttribute(unix.NFTA_SET_ELEM_LIST_SET, set), list)
	if len(found) == 0 {
		return nil, err
	}
	return found[0].nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS).nested(unix.NFTA_LIST_ELEM), err
}
