package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/node"
	"atoll.dev/atoll/internal/pki/token"
)

// parseController reads a controller's flags, which include a worker's, with a command that can run nothing.
func parseController(t *testing.T, config string, args ...string) (node.Options, node.ControllerOptions, string, error) {
	t.Setenv("K0S_TOKEN", "")
	var log strings.Builder
	cmd, flags, dir := &cobra.Command{}, &nodeflags.Controller{}, t.TempDir()
	cmd.SetIn(strings.NewReader(config))
	cmd.SetErr(&log)
	flags.Register(cmd.Flags())
	must(t, cmd.ParseFlags(append(args, "--config=-", "--data-dir="+dir, "--status-socket="+filepath.Join(dir, "sock"))))
	common, commonErr := daemonOptions(&flags.Daemon, &logFlags{}, cmd, cmd.Flags().Args(), token.Controller)
	own, err := controllerOptions(flags, cmd, common.Log)
	return common, own, log.String(), errors.Join(commonErr, err)
}

func TestDaemonFlags(t *testing.T) {
	common, own, log, err := parseController(t, "spec: {api: {port: 7000}}", "--single", "--taints=a=b:NoSchedule,example.com/c:NoExecute",
		"--labels=zone=a,node.kubernetes.io/pool=b,notkubernetes.io/c=d", "--kubelet-extra-args=--v=2 --system-reserved='cpu=1, memory=1Gi'",
		"--cri-socket=docker:unix:///cri.sock", "--iptables-mode=auto", "-l", "etcd=warn", "--disable-components=helm,coredns",
		"--kube-controller-manager-extra-args=--a --b", "--enable-metrics-scraper=false")
	must(t, err)
	w := common.Worker
	for _, tt := range []struct {
		got  any
		want string
	}{
		{w.Taints, "[{a b NoSchedule <nil>} {example.com/c  NoExecute <nil>}]"},
		{len(w.Labels), "3"},
		{w.KubeletArgs[1], "--system-reserved=cpu=1, memory=1Gi"},
		{w.CRISocket, "/cri.sock"},
		{w.IPTablesMode, ""},
		{w.LogLevels, "map[etcd:warn]"},
		{common.Token == nil, "true"},
		{own.Disabled, "[helm coredns]"},
		{own.ControllerManagerArgs, "[--a --b]"},
		{own.Config.Spec.API.Port, "7000"},
		{log, ""},
	} {
		if got := fmt.Sprint(tt.got); got != tt.want {
			t.Errorf("got %q, want %q", got, tt.want)
		}
	}
}

func TestBadDaemonFlagsAreNamed(t *testing.T) {
	for flag, want := range map[string]string{
		"--taints=a=b":                              "key=value:Effect",
		"--taints=a:noschedule":                     "key=value:Effect",
		"--taints=:NoSchedule":                      "key=value:Effect",
		"--labels=a=b c":                            "a=b c",
		"--labels=node-role.kubernetes.io/x=":       "node.k0sproject.io/role=ROLE",
		"--labels=k8s.io/x=y":                       "may not give itself",
		"--kubelet-extra-args=--root-dir /x":        "--kubelet-root-dir",
		"--kubelet-extra-args=--a='b":               "never closed",
		"--kube-controller-manager-extra-args=--a'": "never closed",
		"--cri-socket=/cri.sock":                    "remote:/path",
		"--cri-socket=remote:tcp://host":            "remote:/path",
		"--iptables-mode=nftables":                  "nft, legacy and auto",
		"--logging=kubelet=loud":                    "is a number",
		"--disable-components=etcd":                 "no component",
		"--enable-metrics-scraper":                  "not supported",
		"--enable-k0s-cloud-provider":               "--node-ip",
	} {
		name, _, _ := strings.Cut(flag, "=")
		_, _, _, err := parseController(t, "spec: {}", flag)
		hosttest.WantError(t, err, name, want)
	}
	_, _, _, err := parseController(t, "spec: {network: {provider: calico}}", "--taints=x", "--cri-socket=x", "--enable-metrics-scraper")
	hosttest.WantError(t, err, "spec.network.provider", "--taints", "--cri-socket", "--enable-metrics-scraper")
}

func TestPodFlagsWithoutPodsDrawAWarning(t *testing.T) {
	_, _, log, err := parseController(t, "spec: {}", "--labels=a=b", "--no-taints")
	must(t, err)
	hosttest.WantText(t, log, "--labels is for a host that runs pods", "--no-taints is for")
}

func TestTokenSources(t *testing.T) {
	made, err := token.New(token.Worker, "https://192.0.2.1:6443", readFile(t, newCA(t).Cert))
	must(t, err)
	text, err := made.Encode()
	must(t, err)
	dir := t.TempDir()
	file, empty := filepath.Join(dir, "token"), filepath.Join(dir, "empty")
	hosttest.Write(t, file, text+"\n")
	hosttest.Write(t, empty, "")
	// A file's fault must show only on reading: a host that has joined never reads it.
	for _, tt := range []struct{ name, arg, file, env, want string }{
		{name: "none", want: "no token"},
		{name: "argument", arg: text, want: made.String()},
		{name: "file", file: file, want: made.String()},
		{name: "environment", env: text, want: made.String()},
		{name: "argument and environment", arg: text, env: text, want: "at once: give it only once"},
		{name: "file and environment", file: file, env: text, want: "at once: give it only once"},
		{name: "missing file", file: file + ".absent", want: "on reading: cannot read --token-file"},
		{name: "empty file", file: empty, want: "on reading: " + empty + ": the join token is unusable: it is empty"},
		{name: "endless file", file: "/dev/zero", want: "larger than"},
		{name: "token in place of a path", file: text, want: "not the token itself"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Setenv("K0S_TOKEN", tt.env)
			got := "no token"
			if read, err := tokenSource(strings.Fields(tt.arg), tt.file, token.Worker); err != nil {
				got = "at once: " + err.Error()
			} else if read != nil {
				found, err := read()
				got = fmt.Sprintf("%s, on reading: %v", found, err)
			}
			if hosttest.WantText(t, got, tt.want); strings.Contains(got, "H4sI") {
				t.Errorf("the token is quoted: %s", got)
			}
		})
	}
}

func TestTokenArgumentIsNeverShown(t *testing.T) {
	line := []string{"atoll", "worker", "secret", "--debug"}
	if shown := fmt.Sprint(withoutToken(line, line[2:3])); shown != "[atoll worker <token> --debug]" || line[2] != "secret" {
		t.Errorf("shown as %s, and the original is now %s", shown, line)
	}
	if err := nodeflags.AtMostOneToken(nil, []string{"secret", "secret"}); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("two arguments gave %v", err)
	}
}
