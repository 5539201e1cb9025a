package atoll

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/machine"
	"atoll.dev/atoll/internal/status"
)

// findScript looks for an atoll, which only `service show` tells from k0s, and for services that may be another's.
const findScript = `
for program in "$1" /usr/local/bin/k0s /usr/local/bin/atoll /usr/bin/atoll /opt/bin/k0s; do
	if [ -f "$program" ] && state=$("$program" service show -o json 2>/dev/null) && [ -n "$state" ]; then
		printf '@program\n%s\n@service\n%s\n' "$program" "$state"
		break
	fi
done
echo @units
for dir in /etc/systemd/system /usr/lib/systemd/system /etc/init.d; do
	for name in k0scontroller k0sworker k3s k3s-agent rke2-server rke2-agent; do
		for file in "$dir/$name" "$dir/$name.service"; do [ ! -f "$file" ] || echo "$file"; done
	done
done
`

// stateScript prints no key.
const stateScript = machine.Show + `
program=$1 data=$2 config=$3 socket=$4
echo @entries
for entry in atoll-format restore-unfinished cluster.json etcd/atoll-resync etcd/member db/state.db kubelet.conf pki/admin.conf pki/node/node.key; do
	[ ! -e "$data/$entry" ] || echo "$entry"
done
show ca "$data/pki/ca.crt"
show node "$data/pki/node/client.crt"
show server "$data/pki/node/server"
show record "$data/cluster.json"
show profile "$data/worker-profile.yaml"
show address "$data/address"
show config "$config"
[ -n "$program" ] || exit 0
echo @trial
for file in "$program" "$(readlink -f "$program")"; do [ ! -e "${file%/*}/.${file##*/}.trial" ] || echo yes; done
echo @version
"$program" version
echo @status
"$program" status -o json --status-socket "$socket" 2>/dev/null || true
`

func (n *node) script(ctx context.Context, script string, args ...string) (machine.Output, error) {
	output, err := n.conn.Output(ctx, remote.Script(script, args...).AsRoot())
	return machine.Sections(string(output)), err
}

func (n *node) Observe(ctx context.Context) (rollout.Installation, error) {
	found, err := n.script(ctx, findScript, n.host.K0sInstallPath)
	if err != nil {
		return rollout.Installation{}, err
	}
	var state service.State
	if n.program = found.Text("program"); n.program != "" {
		if err := json.Unmarshal([]byte(found.Text("service")), &state); err != nil {
			return rollout.Installation{}, fmt.Errorf("cannot read what `%s service show` says: %w", n.program, err)
		}
	}
	// The service says where the node really is, whatever the file wants.
	args := daemonArgs{dataDir: n.host.DataDir, config: n.host.ConfigPath()}
	if state.Installed {
		args = readArgs(state.Args)
	}
	n.dataDir, n.service = args.dataDir, state
	onDisk, err := n.script(ctx, stateScript, n.program, args.dataDir, args.config, cmp.Or(args.statusSocket, "/run/k0s/status.sock"))
	if err != nil {
		return rollout.Installation{}, err
	}
	n.claimed = onDisk.Has("entries", "atoll-format")
	installed := installation(n.host, state, args, found["units"], onDisk)
	n.guards = installed.Guards
	return installed, nil
}

func installation(declared v1beta1.Host, state service.State, args daemonArgs, units []string, disk machine.Output) rollout.Installation {
	claimed := disk.Has("entries", "atoll-format")
	for _, unit := range units {
		// Without an atoll to ask, the data directory vouches for the service.
		if !strings.Contains(unit, "/k0s") || state.Foreign || !state.Installed && !claimed {
			return rollout.Installation{Foreign: "it has the service " + unit + ", which atoll did not install"}
		}
	}
	if !claimed && disk.Has("entries", "etcd/member", "db/state.db", "kubelet.conf", "pki/admin.conf") {
		return rollout.Installation{Foreign: args.dataDir + " holds a node that atoll did not write, probably k0s's; `k0s backup` and `apply --restore-from` move such a cluster"}
	}
	i := rollout.Installation{
		Version: disk.Text("version"), Service: state.Installed || len(units) > 0, Enabled: state.Enabled, Running: state.Running,
		DataDir: args.dataDir, State: claimed, HalfRestored: disk.Has("entries", "restore-unfinished"),
		// A guard has no status while it is between two daemons.
		OnTrial: disk.Text("trial") != "",
	}
	var daemon status.Status
	if json.Unmarshal([]byte(disk.Text("status")), &daemon) == nil {
		i.RunningVersion, i.Running, i.OnTrial = daemon.Version, true, i.OnTrial || daemon.OnTrial
		// The file must be the one that is known to work.
		i.Guards = daemon.Executable != "" && (daemon.OnTrial || daemon.Version == i.Version)
		for _, problem := range daemon.Problems {
			i.Troubles = append(i.Troubles, problem.Component+": "+problem.Message)
		}
		for _, warning := range daemon.Warnings {
			i.Warnings = append(i.Warnings, warning.Component+": "+warning.Message)
		}
	}
	controller := disk.Has("entries", "cluster.json", "etcd/member", "db/state.db")
	switch {
	case state.Installed:
		i.Role, i.KubeletDir = args.role(), args.kubeletRoot
		i.Setup = rollout.Setup{Executable: state.Executable, Args: state.Args, Environment: state.Environment, Marks: args.marks()}
	case controller == declared.IsController():
		i.Role = declared.Role
	case controller:
		i.Role = v1beta1.RoleController
	default:
		i.Role = v1beta1.RoleWorker
	}
	if i.Role != v1beta1.RoleWorker || declared.IsController() && !claimed {
		i.Setup.Config = disk.File("config")
	}
	if claimed && (controller || disk.Has("entries", "pki/node/node.key")) {
		readIdentity(&i, controller, disk)
	}
	return i
}

func readIdentity(i *rollout.Installation, controller bool, disk machine.Output) {
	i.ClusterID = pki.ClusterID(disk.File("ca"))
	address, _, _ := strings.Cut(strings.TrimSpace(string(disk.File("address"))), " ")
	i.Address, _ = netip.ParseAddr(address)
	if cert, err := pki.ParseCert(disk.File("node")); err == nil {
		i.Name, i.Member = pki.NodeName(cert.Subject)
		i.NodeKey = pki.Fingerprint(cert.PublicKey)
	}
	if !controller {
		i.Member = i.Member && i.ClusterID != ""
		cached, _ := profile.Decode(disk.File("profile"))
		if i.Controllers = cached.APIServers; len(i.Controllers) == 0 {
			i.Controllers = strings.Fields(strings.TrimPrefix(string(disk.File("server")), "https://"))
		}
		return
	}
	var record struct {
		Name, ClusterID string
		Cluster         struct {
			Storage, PodCIDR, ServiceCIDR string
			DualStack                     k0s.DualShape
		}
		Joining bool
	}
	// A damaged record is the daemon's to rebuild.
	_ = json.Unmarshal(disk.File("record"), &record)
	i.Member, i.Name, i.Datastore = !record.Joining && !i.HalfRestored, cmp.Or(i.Name, record.Name), record.ClusterID
	if disk.Has("entries", "etcd/member", "db/state.db") || record.ClusterID != "" {
		i.Shape = shape(record.Cluster.Storage, record.Cluster.PodCIDR, record.Cluster.ServiceCIDR, record.Cluster.DualStack)
	}
	// What is left of a controller whose datastore is gone cannot carry the cluster on.
	if local := record.Cluster.Storage == k0s.KindEtcd || record.Cluster.Storage == k0s.KindSQLite; local && record.ClusterID != "" &&
		!disk.Has("entries", "etcd/member", "etcd/atoll-resync", "db/state.db") {
		i.Member, i.LostData = false, true
	}
}
