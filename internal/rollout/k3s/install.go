package k3s

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
)

var errNoToken = errors.New(joinFile + " is gone, and with it the host's token; copy it from a host of the same role")

// joining is the content of joinFile. A token of this driver is one, as YAML.
type joining struct {
	ClusterInit bool   `json:"cluster-init,omitempty"`
	Server      string `json:"server,omitempty"`
	Token       string `json:"token"`
	// AgentToken keeps the servers' token, which opens the datastore, off the workers.
	AgentToken string `json:"agent-token,omitempty"`
}

func (j joining) encode() []byte {
	data, _ := yaml.Marshal(j) // These types cannot fail.
	return data
}

// readJoining is empty on a host that has been told nothing.
func (n *node) readJoining(ctx context.Context) (j joining, err error) {
	text, err := n.script(ctx, `[ ! -e "$1" ] || cat "$1"`, joinFile)
	if err == nil && yaml.Unmarshal([]byte(text), &j) != nil {
		// The parser's message may quote a token.
		err = fmt.Errorf("%s cannot be read; copy it from a host of the same role", joinFile)
	}
	return j, err
}

func (n *node) put(ctx context.Context, file string, content []byte, mode fs.FileMode) error {
	_, err := n.conn.Put(ctx, remote.File{Path: file, Content: remote.Bytes(content), Mode: mode, DirMode: 0o755}, nil)
	return err
}

// enableScript also makes the links by which K3s is its tools, where their names are free.
const enableScript = `
program=$1 other=$2; shift 2
for tool in kubectl crictl ctr; do
	link=${program%/*}/$tool
	command -v "$tool" >/dev/null || [ -e "$link" ] || [ -h "$link" ] || ln -s "${program##*/}" "$link" || true
done
for unit in $other; do
	[ ! -e "/etc/systemd/system/$unit" ] || { systemctl disable --now "$unit" && rm -f "/etc/systemd/system/$unit"; } || exit
done
systemctl daemon-reload && systemctl enable "$@" && sync
`

func (n *node) Install(ctx context.Context, s rollout.Setup, token string) error {
	n.program, n.dataDir, n.server, n.setup = s.Executable, n.host.DataDir, s.Args[0] == server, s
	if err := n.tell(ctx, token, slices.Contains(s.Args, foundFlag)); err != nil {
		return err
	}
	name := unitName(n.server)
	enable, unwanted := []string{name}, unitName(!n.server)
	err := errors.Join(n.put(ctx, configFile, flagsOf(s.Args[1:]).file(), 0o600), n.put(ctx, unitDir+name+".env", environmentFile(s.Environment), 0o600))
	if n.server {
		spec, parseErr := parseConfig(s.Config)
		if err = errors.Join(err, parseErr, n.put(ctx, n.host.ConfigPath(), s.Config, 0o600)); len(spec.Network.ControlPlaneLoadBalancing.Addresses()) == 0 {
			unwanted += " " + helperUnit
		} else {
			enable, err = append(enable, helperUnit), errors.Join(err, n.put(ctx, unitDir+helperUnit, virtualIPUnit(n.host.ConfigPath()), 0o644))
		}
	}
	if err == nil {
		err = n.put(ctx, unitDir+name, unit(s.Executable, s.Args[0]), 0o644)
	}
	if err == nil {
		_, err = n.script(ctx, enableScript, append([]string{s.Executable, unwanted}, enable...)...)
	}
	return err
}

// tell writes joinFile. A founder keeps the tokens of an earlier attempt, as its data may be sealed with them.
func (n *node) tell(ctx context.Context, token string, founds bool) error {
	if token != "" {
		return n.put(ctx, joinFile, []byte(token), 0o600)
	}
	switch told, err := n.readJoining(ctx); {
	case err != nil:
		return err
	case founds && !told.ClusterInit:
		return n.put(ctx, joinFile, joining{ClusterInit: true, Token: rand.Text(), AgentToken: rand.Text()}.encode(), 0o600)
	case !founds && told.ClusterInit:
		// It counts only if the data is lost, and then the host waits and founds no second cluster.
		told.ClusterInit, told.Server = false, "https://"+net.JoinHostPort(flagsOf(n.setup.Args[1:]).last("node-ip"), fmt.Sprint(apiPort))
		return n.put(ctx, joinFile, told.encode(), 0o600)
	case told.Token == "":
		return errNoToken
	}
	return nil
}

// Repoint counts at the agent's next start. Until then it knows the servers that it has learnt of.
func (n *node) Repoint(ctx context.Context, api string) error {
	told, err := n.readJoining(ctx)
	if err != nil {
		return err
	} else if told.Token == "" {
		return errNoToken
	}
	told.Server = "https://" + api
	if err := n.put(ctx, joinFile, told.encode(), 0o600); err != nil {
		return err
	}
	return n.run(ctx, "systemctl", "try-restart", "--no-block", unitName(n.server))
}

// wipeScript deletes nothing while a volume is mounted, and leaves local volumes and snapshots.
const wipeScript = `
data=$1 program=$2 helper=$3 purge=$4
for unit in k3s.service k3s-agent.service atoll-virtual-ip.service; do
	[ ! -e "/etc/systemd/system/$unit" ] || systemctl disable --now "$unit" 2>/dev/null || exit
done
family() { echo "$1"; for child in $(cat /proc/"$1"/task/*/children 2>/dev/null); do family "$child"; done; }
for process in /proc/[0-9]*; do
	case $(readlink "$process/exe" 2>/dev/null) in "$data"/data/*containerd*) kill -KILL $(family "${process#/proc/}") 2>/dev/null ;; esac
done
mounts() {
	cut -d ' ' -f 2 /proc/self/mounts | sort -r | while IFS= read -r point; do
		point=$(printf %b "$(printf %s "$point" | sed 's/\\/\\0/g')")
		case $point in
		"$data"/storage | "$data"/storage/*) ;;
		/run/k3s/* | "$data"/*/* | /var/lib/kubelet/* | /run/netns/cni-*) printf '%s\n' "$point" ;;
		esac
	done
}
for try in 1 2 3 4 5; do
	mounts | while IFS= read -r point; do umount "$point" 2>/dev/null; done
	[ -n "$(mounts)" ] || break
	sleep 1
done
[ -z "$(mounts)" ] || { echo "cannot unmount $(mounts | head -n 1)" >&2; exit 1; }
for link in cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6; do ip link delete "$link" 2>/dev/null; done
for tables in iptables ip6tables; do
	rules=$("$tables-save" 2>/dev/null) && printf '%s\n' "$rules" | grep -v -e KUBE- -e CNI- -e FLANNEL | "$tables-restore"
done
if [ -z "$purge" ] && [ -n "$(ls "$data/server/db/snapshots" 2>/dev/null)" ]; then
	mkdir -p "$data/backups" && cp -p "$data/server/token" "$data/backups/" && mv "$data/server/db/snapshots"/* "$data/backups/" || exit
fi
for dir in "$data/agent" "$data/server" "$data/data" "$data/atoll-restore" /run/k3s /run/flannel /var/lib/kubelet /var/lib/cni; do
	[ ! -d "$dir" ] || { find "$dir" -xdev -mindepth 1 -delete || exit; rmdir "$dir" 2>/dev/null; }
done
rmdir "$data" 2>/dev/null
for tool in kubectl crictl ctr; do
	link=${program%/*}/$tool
	if [ -n "$program" ] && [ -h "$link" ] && [ "$link" -ef "$program" ]; then rm -f "$link"; fi
done
rm -rf /etc/rancher/k3s /etc/rancher/node/password "$helper" ${program:+"$program"} || exit
cd /etc/systemd/system && rm -f k3s.service k3s.service.env k3s-agent.service k3s-agent.service.env atoll-virtual-ip.service && systemctl daemon-reload || exit
[ ! -d "$data/backups" ] || printf %s "$data/backups"
`

func (n *node) Wipe(ctx context.Context, purgeBackups bool) (string, error) {
	program, purge := n.host.K0sInstallPath, ""
	if n.host.UseExistingK0s {
		program = ""
	}
	if purgeBackups {
		purge = "yes"
	}
	return n.script(ctx, wipeScript, n.dataDir, program, helperPath, purge)
}
