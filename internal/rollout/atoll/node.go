package atoll

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/agent"
)

// node is atoll on one host.
type node struct {
	conn *remote.Host
	host v1beta1.Host

	// program is the executable that commands run. The rest is what Observe found.
	program string
	dataDir string
	claimed bool
	guards  bool
	service service.State
	// written is the config that Install has put there.
	written []byte
}

func (n *node) Use(executable string) { n.program = executable }

func (n *node) command(args ...string) remote.Command {
	return remote.Command{Args: append([]string{n.program}, args...), Root: true}
}

// inDataDir is command for those that take --data-dir.
func (n *node) inDataDir(args ...string) remote.Command {
	return n.command(append(args, "--data-dir="+n.dataDir)...)
}

func (n *node) output(ctx context.Context, cmd remote.Command) (string, error) {
	output, err := n.conn.Output(ctx, cmd)
	return strings.TrimSpace(string(output)), plain(err)
}

func (n *node) run(ctx context.Context, cmd remote.Command) error { return plain(n.conn.Run(ctx, cmd)) }

// plain reduces a failure of atoll's to its message, which was written for people.
func plain(err error) error {
	if exit := (*remote.ExitError)(nil); errors.As(err, &exit) {
		if _, message, found := strings.Cut("\n"+exit.Stderr, "\nError: "); found {
			return errors.New(strings.TrimSpace(message))
		}
	}
	return err
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func (n *node) Version(ctx context.Context) (string, error) {
	return n.output(ctx, n.command("version"))
}

func (n *node) ClusterID(ctx context.Context) (string, error) {
	cert, err := n.output(ctx, remote.Script(`cat "$1/pki/ca.crt"`, n.dataDir).AsRoot())
	return pki.ClusterID([]byte(cert)), err
}

func (n *node) Vet(ctx context.Context, s rollout.Setup) (warnings []string, err error) {
	args := readArgs(s.Args)
	output, err := n.output(ctx, n.command("sysinfo", "-o", "json", "--data-dir="+args.dataDir,
		"--controller="+strconv.FormatBool(args.controller), "--worker="+strconv.FormatBool(n.host.RunsPods())))
	var report preflight.Report
	if json.Unmarshal([]byte(output), &report) != nil {
		return nil, errors.Join(errors.New("`atoll sysinfo` gave no report"), err)
	}
	for _, warning := range report.Warnings() {
		warnings = append(warnings, warning.DisplayName+": "+warning.Message)
	}
	if args.ignorePreflight {
		err = nil
	}
	if !n.host.RunsPods() || args.kubeletFlag("port") != "" {
		return warnings, err
	}
	kubelet := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 10250)
	if silent, callErr := n.Call(ctx, []netip.AddrPort{kubelet}, ""); callErr == nil && len(silent) == 0 {
		err = errors.Join(err, errors.New("another program listens on the kubelet's port 10250; is the host a node of another cluster?"))
	}
	return warnings, err
}

func texts(addresses []netip.AddrPort) []string {
	words := make([]string, len(addresses))
	for i, address := range addresses {
		words[i] = address.String()
	}
	return words
}

func (n *node) Listen(ctx context.Context, addresses []netip.AddrPort, word string) (func(), error) {
	return n.background(ctx, n.command(append([]string{"agent", "listen", "--word=" + word}, texts(addresses)...)...))
}

func (n *node) Hold(ctx context.Context, limit time.Duration) (func(), error) {
	return n.background(ctx, n.inDataDir("agent", "hold", "--limit="+limit.String()))
}

// background starts a command that runs until it gets input. stop returns once it has ended.
func (n *node) background(ctx context.Context, cmd remote.Command) (stop func(), err error) {
	pipe, err := n.conn.Pipe(ctx, cmd)
	if err != nil {
		return nil, err
	}
	stop = func() {
		// Close would kill it, so that is only for one that does not end by itself.
		impatience := time.AfterFunc(5*time.Second, func() { _ = pipe.Close() })
		defer impatience.Stop()
		_, _ = io.WriteString(pipe, "\n")
		_, _ = io.Copy(io.Discard, pipe)
		_ = pipe.Close()
	}
	defer context.AfterFunc(ctx, stop)()
	if line, err := bufio.NewReader(pipe).ReadString('\n'); line != agent.Ready+"\n" {
		return nil, errors.Join(plain(cmp.Or(err, fmt.Errorf("unexpected answer %q", line))), pipe.Close())
	}
	return stop, nil
}

func (n *node) Call(ctx context.Context, addresses []netip.AddrPort, word string) (failed []uint16, err error) {
	output, err := n.output(ctx, n.command(append([]string{"agent", "call", "--word=" + word}, texts(addresses)...)...))
	for _, line := range lines(output) {
		if address, err := netip.ParseAddrPort(line); err == nil {
			failed = append(failed, address.Port())
		}
	}
	return failed, err
}

func (n *node) Start(ctx context.Context) error { return n.run(ctx, n.command("start")) }
func (n *node) Stop(ctx context.Context) error  { return n.run(ctx, n.command("stop")) }

func (n *node) Await(ctx context.Context, limit time.Duration) ([]string, error) {
	troubles, err := n.output(ctx, n.inDataDir("agent", "await", "--limit="+limit.String()))
	if err != nil && ctx.Err() == nil {
		if log, logErr := n.output(ctx, n.command("service", "logs", "-n", "400")); logErr == nil {
			err = fmt.Errorf("%w\n%s", err, lastComplaints(log))
		}
	}
	return lines(troubles), err
}

// lastComplaints keeps the end of a log, without the lines that only tell of progress.
func lastComplaints(log string) string {
	kept := slices.DeleteFunc(lines(log), func(line string) bool { return strings.Contains(line, "level=INFO") })
	return "the end of its log (`atoll service logs` has more):\n  " + strings.Join(kept[max(0, len(kept)-8):], "\n  ")
}

func (n *node) Repoint(ctx context.Context, api string) error {
	return n.run(ctx, n.inDataDir("repoint", "https://"+api))
}

// link is the executable's other name, beside it.
func link(executable string) string { return path.Join(path.Dir(executable), "atoll") }
