package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

// node is K3s on one host.
type node struct {
	conn *remote.Host
	host v1beta1.Host

	program, dataDir string
	server           bool
	// setup is the last that was vetted or installed.
	setup rollout.Setup
}

func (n *node) Use(executable string) { n.program = executable }

func (n *node) script(ctx context.Context, script string, args ...string) (string, error) {
	output, err := n.conn.Output(ctx, remote.Script(script, args...).AsRoot())
	return strings.TrimSpace(string(output)), err
}

func (n *node) run(ctx context.Context, args ...string) error {
	return n.conn.Run(ctx, remote.Command{Args: args, Root: true})
}

func (n *node) Version(ctx context.Context) (string, error) {
	output, err := n.script(ctx, `"$1" --version`, n.program)
	if err == nil && versionIn(output) == "" {
		err = fmt.Errorf("it calls itself %.60q, and so is not K3s", output)
	}
	return versionIn(output), err
}

func (n *node) ClusterID(ctx context.Context) (string, error) {
	cert, err := n.script(ctx, `cat "$1/server/tls/server-ca.crt" 2>/dev/null || cat "$1/agent/server-ca.crt"`, n.dataDir)
	return pki.ClusterID([]byte(cert)), err
}

const vetScript = `
[ -d /run/systemd/system ] || echo "atoll installs K3s only under systemd"
awk '$2 == "00000000" && $8 == "00000000" { found = 1 } END { exit !found }' /proc/net/route ||
	echo "K3s needs a default route; add one, even if it leads nowhere"
[ "$(cat /sys/fs/selinux/enforce 2>/dev/null)" != 1 ] || rpm -q k3s-selinux >/dev/null 2>&1 ||
	echo "SELinux is enforcing; install the package k3s-selinux"
`

func (n *node) Vet(ctx context.Context, s rollout.Setup) (warnings []string, err error) {
	n.setup = s
	complaints, err := n.script(ctx, vetScript)
	if complaints != "" {
		err = errors.New(complaints)
	}
	for _, port := range []uint16{apiPort, 10250} {
		if n.dial(ctx, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)) == nil {
			err = errors.Join(err, fmt.Errorf("another program listens on the port %d; is the host a node of another cluster?", port))
		}
	}
	return nil, err
}

func (n *node) dial(ctx context.Context, to netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	conn, err := n.conn.DialContext(ctx, "tcp", to.String())
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return err
}

// Listen has no program to answer with. Call then takes a refusal for an open way.
func (n *node) Listen(context.Context, []netip.AddrPort, string) (func(), error) {
	return func() {}, nil
}

func (n *node) Call(ctx context.Context, addresses []netip.AddrPort, word string) (failed []uint16, err error) {
	for _, address := range addresses {
		switch err := n.dial(ctx, address); {
		case errors.Is(err, remote.ErrNoForwarding):
			return nil, errors.New("atoll reaches the API of K3s through sshd; set AllowTcpForwarding there")
		case err != nil && (word == "" || !errors.Is(err, remote.ErrRefused)):
			failed = append(failed, address.Port())
		}
	}
	return failed, nil
}

// Start does not wait, as the unit gives a start for ever.
func (n *node) Start(ctx context.Context) error {
	return n.run(ctx, "systemctl", "start", "--no-block", unitName(n.server))
}

func (n *node) Stop(ctx context.Context) error {
	return n.run(ctx, "systemctl", "stop", unitName(n.server))
}

func (n *node) Await(ctx context.Context, limit time.Duration) ([]string, error) {
	err := kube.Until(ctx, limit, func(ctx context.Context) error {
		if state, _ := n.script(ctx, `systemctl is-active "$1"`, unitName(n.server)); state != "active" {
			return fmt.Errorf("%s is %s", unitName(n.server), state)
		} else if !n.server {
			return nil
		}
		api, err := n.api(ctx)
		if err != nil {
			return err
		}
		return api.Ping(ctx)
	})
	if err != nil && ctx.Err() == nil {
		log, _ := n.script(ctx, `journalctl --output=cat --lines=8 --unit="$1"`, unitName(n.server))
		err = fmt.Errorf("after %s: %w\nthe end of its log:\n  %s", limit, err, strings.ReplaceAll(log, "\n", "\n  "))
	}
	return nil, err
}

// Try and CallOffTrial are never called, as Observe reports no guard.
func (n *node) Try(context.Context, string, time.Duration) (string, error) { return "", errOnlyAtoll }
func (n *node) CallOffTrial(context.Context) error                         { return errOnlyAtoll }

// Hold cannot pause the kubelet alone: K3s has it in one process with the rest.
func (n *node) Hold(context.Context, time.Duration) (func(), error) { return func() {}, nil }
