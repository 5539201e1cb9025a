package v1beta1

import (
	"net/netip"
	"strings"
	"testing"

	"atoll.dev/atoll/api/yamldoc"
)

func TestInstallArgs(t *testing.T) {
	const config, data, nodeIP = "--config=/etc/k0s/k0s.yaml|", "--data-dir=/var/lib/k0s", "|--kubelet-extra-args=--node-ip=192.0.2.7"
	for _, test := range []struct{ spec, want string }{
		{hosts(c1), "controller|" + config + data},
		{controller("hostname: c"), "controller|" + config + data + "|--kubelet-extra-args=--hostname-override=c"},
		{controller("installFlags: [--single]"), "controller|" + config + data + nodeIP + "|--single=true"},
		{controller("installFlags: [--enable-worker --no-taints, -c /k.yaml]"), "controller|--config=/k.yaml|" + data + "|--enable-worker=true" + nodeIP + "|--no-taints=true"},
		{worker("kubeletRootDir: /k/, installFlags: [--data-dir, /d, --force]"), "worker|--data-dir=/d" + nodeIP + "|--kubelet-root-dir=/k"},
		{withFlags("--enable-cloud-provider"), "worker|" + data + "|--enable-cloud-provider"},
		{withFlags(`'--labels "a=b c"', -e B=2, '--env=A=x\ y', --debug`), "worker|" + data + "|--debug|--env=B=2|--env=A=x y" + nodeIP + "|--labels=a=b c"},
		{withFlags(`'--kubelet-extra-args="--a=b --c=\"d e\""'`), "worker|" + data + `|--kubelet-extra-args=--a=b --c="d e" --node-ip=192.0.2.7`},
		{withFlags(`--kubelet-extra-args=--a=b --c=d, "--kubelet-extra-args '--e'"`), "worker|" + data + "|--kubelet-extra-args=--a=b --c=d --e --node-ip=192.0.2.7"},
		{worker("hostname: w, installFlags: [--kubelet-extra-args, --node-ip=192.0.2.9]"), "worker|" + data + "|--kubelet-extra-args=--node-ip=192.0.2.9 --hostname-override=w"},
		{withFlags(`'--profile=$(a);b'`), "worker|" + data + nodeIP + "|--profile=$(a);b"},
	} {
		cluster, findings := decode(t, test.spec)
		host := cluster.Spec.Hosts[len(cluster.Spec.Hosts)-1]
		got := strings.Join(host.InstallArgs(InstallOptions{Address: netip.MustParseAddr("192.0.2.7")}), "|")
		if got != test.want || len(findings) > 0 && findings[0].Kind == yamldoc.Invalid {
			t.Errorf("%s: %v\n got %s\nwant %s", test.spec, findings, got, test.want)
		}
	}
}

func TestFlagsBecomeFields(t *testing.T) {
	cluster, _ := decode(t, controller(`installFlags: [--enable-worker=true, --token-file /t, '--kubelet-extra-args="--hostname-override N --node-ip=192.0.2.9"']`))
	h := cluster.Spec.Hosts[0]
	if h.Role != RoleControllerWorker || !h.RunsPods() || !h.IsController() || h.Label() != "n" || h.TokenPath() != "/t" || h.NodeIP().String() != "192.0.2.9" {
		t.Errorf("got %+v", h)
	}
	got := strings.Join(h.InstallArgs(InstallOptions{Joins: true, DynamicConfig: true}), " ")
	if !strings.Contains(got, " --token-file=/t") || !strings.Contains(got, " --enable-dynamic-config=true") {
		t.Errorf("got %s", got)
	}
	if got := strings.Join(h.InstallArgs(InstallOptions{}), " "); strings.Contains(got, "token") {
		t.Errorf("a founder got %s", got)
	}
}

func TestTokens(t *testing.T) {
	tokens := Tokens{Version: "v1.37.2+atoll.0", Arch: "arm64"}
	for source, want := range map[string]string{
		"https://a/%v/k0s-%p%x?a=%2F%%v": "https://a/v1.37.2%2Batoll.0/k0s-arm64?a=%2F%v",
		"/bundle-%v-%p.tar":              "/bundle-v1.37.2+atoll.0-arm64.tar",
	} {
		if got := tokens.Expand(source); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
