package atoll

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

func (n *node) Token(ctx context.Context, forController bool, lifetime time.Duration) (string, func(context.Context) error, error) {
	role := token.Worker
	if forController {
		role = token.Controller
	}
	text, err := n.output(ctx, n.inDataDir("token", "create", "--wait", "--role="+string(role), "--expiry="+lifetime.String()))
	if err != nil {
		return "", nil, err
	}
	t, err := token.Decode(text, role)
	return text, func(ctx context.Context) error { return n.run(ctx, n.inDataDir("token", "invalidate", t.ID())) }, err
}

func (n *node) Kubeconfig(ctx context.Context) ([]byte, error) {
	kubeconfig, err := n.output(ctx, n.inDataDir("kubeconfig", "admin"))
	return []byte(kubeconfig), err
}

func (n *node) DialAPI(ctx context.Context) (net.Conn, error) {
	return n.conn.Pipe(ctx, n.inDataDir("agent", "api"))
}

// Members asks etcd, which also knows those that never came up. Controllers that share a database are known by their records.
func (n *node) Members(ctx context.Context, api *kube.Client) ([]rollout.Member, error) {
	records, err := identity.Registry{Client: api}.Load(ctx)
	if err != nil {
		return nil, err
	}
	var members []rollout.Member
	if !slices.ContainsFunc(records.Controllers, func(c identity.Controller) bool { return c.EtcdMember != "" }) {
		for _, c := range records.Controllers {
			member := rollout.Member{Name: c.Name, Alive: true}
			member.Address, _ = netip.ParseAddr(c.Address)
			if endpoint, err := netip.ParseAddrPort(c.API); err == nil && len(records.Controllers) > 1 {
				failed, err := n.Call(ctx, []netip.AddrPort{netip.AddrPortFrom(member.Address, endpoint.Port())}, "")
				member.Alive = err != nil || len(failed) == 0
			}
			members = append(members, member)
		}
		return members, nil
	}
	output, err := n.output(ctx, n.inDataDir("etcd", "member-list", "--details"))
	var list membership.List
	if err := cmp.Or(err, json.Unmarshal([]byte(output), &list)); err != nil {
		return nil, err
	}
	for _, m := range list.Members {
		member := rollout.Member{Name: cmp.Or(m.Name, m.Address()), Alive: m.Reachable, Seat: m.Address()}
		member.Address, _ = netip.ParseAddr(m.Address())
		// The member may have a name and an address of its own; the record has the controller's.
		if i := slices.IndexFunc(records.Controllers, func(c identity.Controller) bool { return c.EtcdMember == m.ID }); i >= 0 {
			member.Name = records.Controllers[i].Name
		}
		members = append(members, member)
	}
	return members, nil
}

func (n *node) Dismiss(ctx context.Context, member rollout.Member) error {
	if member.Seat == "" {
		return n.run(ctx, n.inDataDir("controller-record", "forget", member.Name))
	}
	return n.run(ctx, n.inDataDir("etcd", "leave", "--peer-address="+member.Seat))
}

func (n *node) Migrate(ctx context.Context) error { return n.run(ctx, n.inDataDir("etcd", "migrate")) }

func (n *node) Backup(ctx context.Context, archive io.Writer, withImages bool) (warnings []string, err error) {
	backup := n.inDataDir("backup", "--save-path=-")
	if !withImages {
		backup.Args = append(backup.Args, "--no-images")
	}
	backup.Stdout = archive
	return n.runWithWarnings(ctx, backup)
}

func (n *node) Restore(ctx context.Context, archive io.Reader) (warnings []string, err error) {
	n.dataDir = n.host.DataDir
	restore := n.inDataDir("restore", "-", "--config-out=/dev/null")
	restore.Stdin = archive
	return n.runWithWarnings(ctx, restore)
}

func (n *node) runWithWarnings(ctx context.Context, cmd remote.Command) (warnings []string, err error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	err = n.run(ctx, cmd)
	for _, line := range lines(stderr.String()) {
		if warning, ok := strings.CutPrefix(line, "Warning: "); ok {
			warnings = append(warnings, warning)
		}
	}
	return warnings, err
}
