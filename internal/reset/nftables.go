package reset

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"

	"atoll.dev/atoll/internal/host/firewall"
	"atoll.dev/atoll/internal/host/netnames"
)

func isOwnTable(t *nftables.Table) bool {
	return t.Name == netnames.Table || t.Name == netnames.PolicyTable
}

func isKubeProxyTable(t *nftables.Table) bool {
	return t.Name == netnames.KubeProxyTable && (t.Family == nftables.TableFamilyIPv4 || t.Family == nftables.TableFamilyIPv6)
}

// editTables lets edit queue changes to each table, and commits them.
func editTables(edit func(*nftables.Conn, *nftables.Table) error) error {
	conn := new(nftables.Conn)
	tables, err := conn.ListTables()
	if firewall.NoNftables(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("list the nftables tables: %w", err)
	}
	for _, table := range tables {
		if err = edit(conn, table); err == nil {
			err = conn.Flush()
		}
		if err != nil {
			return fmt.Errorf("clean nftables table %s: %w", table.Name, err)
		}
	}
	return nil
}

func removeTables(ours func(*nftables.Table) bool) error {
	return editTables(func(conn *nftables.Conn, table *nftables.Table) error {
		if ours(table) {
			conn.DelTable(table)
		}
		return nil
	})
}

// removeHostPorts removes our pods' rules from the portmap plugin's table, and the table if no one else uses it.
func (n *node) removeHostPorts() error {
	return editTables(func(conn *nftables.Conn, table *nftables.Table) error {
		if table.Name != netnames.HostPortTable {
			return nil
		}
		ours, shared, err := n.hostPortRules(conn, table)
		if err != nil {
			return err
		}
		if !shared && (n.ranWorker || len(ours) > 0) {
			conn.DelTable(table)
			return nil
		}
		for _, rule := range ours {
			// One at a time, as the replies to a long batch overflow the socket.
			if err := conn.DelRule(rule); err != nil {
				return err
			}
			if err := conn.Flush(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (n *node) hostPortRules(conn *nftables.Conn, table *nftables.Table) (ours []*nftables.Rule, shared bool, err error) {
	// The plugin's fixed rules are in these. Every other rule has its sandbox's ID as comment.
	frame := []string{"prerouting", "output", "hostports_all"}
	chains, err := conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return nil, false, err
	}
	for _, chain := range chains {
		if chain.Table.Name != table.Name || slices.Contains(frame, chain.Name) {
			continue
		}
		rules, err := conn.GetRules(table, chain)
		if err != nil {
			return nil, false, err
		}
		for _, rule := range rules {
			if id, _ := userdata.GetString(rule.UserData, userdata.TypeComment); n.containers[id] != nil {
				ours = append(ours, rule)
			} else {
				shared = true
			}
		}
	}
	return ours, shared, nil
}
