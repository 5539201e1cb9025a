package k3s

import (
	"bytes"
	"cmp"
	"context"
	"net/netip"
	"path"
	"strings"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/machine"
)

// observeScript prints no token.
const observeScript = machine.Show + `
program=$1 data=$2 config=$3 cluster=$4 join=$5 mark=$6
own=
echo @foreign
for dir in /etc/systemd/system /usr/lib/systemd/system /etc/init.d; do
	for name in k0scontroller k0sworker k3s k3s-agent rke2-server rke2-agent; do
		for file in "$dir/$name" "$dir/$name.service"; do
			[ -f "$file" ] || continue
			case $name,$(head -n 1 "$file") in k3s*,"$mark"*) own=$file ;; *) echo "$file" ;; esac
		done
	done
done
if [ -n "$own" ]; then
	printf '@service\n%s\n' "${own##*/}"
	echo @active; systemctl is-active "${own##*/}"
	echo @enabled; systemctl is-enabled "${own##*/}"
	if [ -e /etc/systemd/system/atoll-virtual-ip.service ]; then echo @helper; systemctl is-active atoll-virtual-ip.service; fi
	show unit "$own"
	show environment "$own.env"
fi
moved=$(sed -n 's/^data-dir: "\(.*\)"$/\1/p' "$config" 2>/dev/null)
[ -z "$own" ] || [ -d "$data/agent/etc" ] || data=${moved:-/var/lib/rancher/k3s}
printf '@data\n%s\n@entries\n' "$data"
for entry in server/db/etcd server/db/state.db agent/client-kubelet.crt atoll-restore; do [ ! -e "$data/$entry" ] || echo "$entry"; done
[ ! -e "$join" ] || echo join
[ ! -e /var/lib/atoll/host.json ] || echo record
show ca "$data/agent/server-ca.crt"
show serverca "$data/server/tls/server-ca.crt"
show config "$config"
show cluster "$cluster"
echo @server
sed -n 's/^server: *//p' "$join" 2>/dev/null
echo @version
[ ! -x "$program" ] || "$program" --version 2>/dev/null
exit 0
`

func (n *node) Observe(ctx context.Context) (rollout.Installation, error) {
	mark, _, _ := strings.Cut(clusterfile.GeneratedHeader, " from")
	output, err := n.conn.Output(ctx, remote.Script(observeScript, n.host.K0sInstallPath, n.host.DataDir, configFile, n.host.ConfigPath(), joinFile, mark).AsRoot())
	if err != nil {
		return rollout.Installation{}, err
	}
	i := installation(n.host, machine.Sections(string(output)))
	n.dataDir, n.server = i.DataDir, i.Role != v1beta1.RoleWorker
	return i, nil
}

func installation(declared v1beta1.Host, found machine.Output) rollout.Installation {
	has := func(entry string) bool { return found.Has("entries", entry) }
	service, data := found.Text("service"), has("server/db/etcd") || has("server/db/state.db") || has("agent/client-kubelet.crt")
	switch {
	case found.Text("foreign") != "":
		return rollout.Installation{Foreign: "it has the service " + found["foreign"][0] + ", which is not that of a K3s from atoll"}
	case data && service == "" && !has("join") && !has("record"):
		return rollout.Installation{Foreign: found.Text("data") + " holds a node that atoll did not install"}
	}
	f := readFlags(found.File("config"))
	i := rollout.Installation{
		Version: versionIn(found.Text("version")), Service: service != "", Enabled: found.Text("enabled") == "enabled",
		// It is activating until it is ready, which a server without a quorum never is.
		Running: found.Text("active") == "active" || found.Text("active") == "activating",
		Role:    declared.Role, DataDir: found.Text("data"), State: data || has("join"), HalfRestored: has("atoll-restore"),
	}
	// The kubelet's directory is no setting here, and so never differs.
	i.KubeletDir = path.Join(declared.DataDir, "kubelet")
	role := agent
	if isServer := service == unitName(true) || has("server/db/etcd") || service == "" && !data && declared.IsController(); !isServer {
		i.Role = v1beta1.RoleWorker
	} else if role = server; !declared.IsController() {
		i.Role = v1beta1.RoleControllerWorker
	}
	if i.Setup = (rollout.Setup{Args: append([]string{role}, f.words()...), Environment: readEnvironment(found.File("environment")), Marks: f.marks()}); role == server {
		i.Setup.Config = found.File("cluster")
	}
	// A unit that was edited is thus written anew, and the holder of the virtual IP started with it.
	if helperStopped := i.Running && found.Has("helper", "inactive", "failed"); !helperStopped && bytes.Equal(found.File("unit"), unit(declared.K0sInstallPath, role)) {
		i.Setup.Executable = declared.K0sInstallPath
	}
	if !data {
		return i
	}
	i.ClusterID = cmp.Or(pki.ClusterID(found.File("serverca")), pki.ClusterID(found.File("ca")))
	if role == agent {
		i.Member, i.Controllers = i.ClusterID != "", []string{strings.TrimPrefix(strings.Trim(found.Text("server"), `"`), "https://")}
		return i
	}
	i.Member = i.ClusterID != "" && has("server/db/etcd") && !i.HalfRestored
	i.LostData = !has("server/db/etcd") && !i.HalfRestored
	// config.yaml may have been edited by hand, and is then put right. So what must not change is taken from atoll's own file.
	if spec, err := parseConfig(i.Setup.Config); err == nil && len(i.Setup.Config) > 0 {
		i.Shape = shape(spec.Network, commonFlagsIn(i.Setup.Config))
		i.Address, _ = netip.ParseAddr(spec.API.Address)
	}
	return i
}

// versionIn reads "k3s version v1.34.5+k3s1 (abcdef12)".
func versionIn(output string) string {
	if words := strings.Fields(output); len(words) > 2 && words[1] == "version" {
		return words[2]
	}
	return ""
}
