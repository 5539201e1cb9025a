package enforce

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/firewall"
	"atoll.dev/atoll/internal/host/netnames"
)

const nftLimit = time.Minute

var tableFamilies = map[string]nftables.TableFamily{"inet": nftables.TableFamilyINet, "bridge": nftables.TableFamilyBridge}

// kernel keeps the tables.
type kernel struct {
	nft string
	// written is nil while it is not known what the kernel holds.
	written []table
	// unguarded says why there is no bridge table.
	unguarded error
}

// intact reports whether what was written is still there.
func (k *kernel) intact() bool {
	return k.written != nil && !slices.ContainsFunc(k.written, func(t table) bool { return !hasRules(t.family) })
}

func hasRules(family string) bool {
	t := &nftables.Table{Family: tableFamilies[family], Name: netnames.PolicyTable}
	rules, err := new(nftables.Conn).GetRules(t, &nftables.Chain{Table: t, Name: sentinel})
	return err == nil && len(rules) > 0
}

// write changes both tables in one transaction.
func (k *kernel) write(ctx context.Context, filter, guard table) error {
	want := []table{filter, guard}
	if k.intact() {
		var s script
		for i, before := range k.written {
			s.update(before, want[i])
		}
		if k.run(ctx, &s) == nil {
			k.written = want[:len(k.written)]
			return nil
		}
	}
	k.written = nil
	err := k.replace(ctx, want)
	// Policies without the guard are better than none, on a kernel that has no bridge tables.
	if k.unguarded = nil; err != nil && !hasRules(guard.family) && k.replace(ctx, want[:1]) == nil {
		k.unguarded, err = err, nil
	}
	return err
}

func (k *kernel) replace(ctx context.Context, tables []table) error {
	var s script
	for _, t := range tables {
		s.replace(t)
	}
	err := k.run(ctx, &s)
	if err == nil {
		k.written = tables
	}
	return err
}

func (k *kernel) run(ctx context.Context, s *script) error {
	if s.Len() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, nftLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, k.nft, "-f", "-")
	cmd.Stdin = strings.NewReader(s.String())
	if output, err := cmd.CombinedOutput(); err != nil {
		first, _, _ := strings.Cut(string(output), "\n")
		return fmt.Errorf("write the nftables table %s: %w: %s", netnames.PolicyTable, err, first)
	}
	return nil
}

// RemoveTables needs no nft, and changes nothing where there are none.
func RemoveTables() error {
	conn := new(nftables.Conn)
	tables, err := conn.ListTables()
	if firewall.NoNftables(err) {
		return nil
	}
	for _, t := range tables {
		if t.Name == netnames.PolicyTable {
			conn.DelTable(t)
		}
	}
	if err := errors.Join(err, conn.Flush()); err != nil {
		return fmt.Errorf("remove the nftables table %s: %w", netnames.PolicyTable, err)
	}
	return nil
}

// involving matches the connections that have an address at either end, before or after translation.
type involving netip.Addr

func (a involving) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	ip := netip.Addr(a).AsSlice()
	return flow.Forward.SrcIP.Equal(ip) || flow.Forward.DstIP.Equal(ip) || flow.Reverse.SrcIP.Equal(ip) || flow.Reverse.DstIP.Equal(ip)
}

// forgetConnections keeps a new pod from inheriting those that were allowed for the last holder of its addresses.
func forgetConnections(addresses []netip.Addr) error {
	for _, addr := range addresses {
		family := netlink.InetFamily(unix.AF_INET6)
		if addr.Is4() {
			family = unix.AF_INET
		}
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, involving(addr)); err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("forget the earlier connections of %s: %w", addr, err)
		}
	}
	return nil
}
