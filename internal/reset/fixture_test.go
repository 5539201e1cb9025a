package reset

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

// fixture is a throwaway host. Its scripts know the data, run and kubelet directories as $D, $R and $K.
type fixture struct {
	*testing.T
	Options
	logged strings.Builder
}

func onHost(t *testing.T, body func(*fixture)) {
	hosttest.Isolated(t, func() {
		f := &fixture{T: t}
		f.Log = slog.New(slog.NewTextHandler(&f.logged, nil))
		f.usePaths("", "")
		body(f)
	}, "ip", "nft", "mount", "unshare")
}

func (f *fixture) usePaths(data, kubelet string) {
	var err error
	f.Paths, err = layout.New(data, kubelet, "")
	hosttest.Must(f.T, err)
}

func (f *fixture) sh(script string) string {
	f.Helper()
	return hosttest.Shell(f.T, fmt.Sprintf("D=%s R=%s K=%s; cd /var/lib\n%s", f.Paths.Data, f.Paths.Run, f.Paths.KubeletRoot, script))
}

func (f *fixture) installController() {
	lock, err := datadir.Claim(f.Paths)
	hosttest.Must(f.T, err)
	lock.Release()
	hosttest.Touch(f.T, f.Paths.Data, "pki/ca.key", "etcd/member/snap/db", "images/a.tar", "bin/1/", ".address.123.tmp")
}

func (f *fixture) installWorker() {
	f.installController()
	hosttest.Touch(f.T, f.Paths.Data, "kubelet.conf")
	hosttest.Touch(f.T, f.Paths.KubeletRoot, "pods/uid-1/", "plugins_registry/", "cpu_manager_state")
	hosttest.Write(f.T, layout.CNIConfig, "{}")
	hosttest.Write(f.T, layout.ContainerdConfig, layout.ManagedMark+"\n")
}

func (f *fixture) reset() error { return Run(f.Context(), f.Options) }

func (f *fixture) mustReset() {
	f.Helper()
	hosttest.Must(f.T, f.reset())
}

func (f *fixture) wantKept(paths ...string) { f.Helper(); f.wantExistence(true, paths) }
func (f *fixture) wantGone(paths ...string) { f.Helper(); f.wantExistence(false, paths) }

func (f *fixture) wantExistence(want bool, paths []string) {
	f.Helper()
	for _, path := range paths {
		if exists(path) != want {
			f.Errorf("%s exists: %v, want %v\n%s", path, !want, want, f.logged.String())
		}
	}
}

// snapshot describes all that a reset must put back as it was.
func (f *fixture) snapshot() string {
	return f.sh(`ip -br link | cut -d' ' -f1; ip -4 route show table all; ip -6 route show table all proto 167; nft list ruleset
		cut -d' ' -f1-5 /proc/self/mountinfo; find /etc /run /var/lib /var/log ! -type d | sort; find /sys/fs/cgroup -type d | sort`)
}

func (f *fixture) wantSnapshot(before string) {
	f.Helper()
	if after := f.snapshot(); after != before {
		f.Errorf("the host was:\n%s\nand is now:\n%s", before, after)
	}
}

// start runs a command that lasts until it is killed, in a cgroup of each hierarchy unless cgroup is empty.
func (f *fixture) start(cgroup string, command ...string) processID {
	cmd := exec.CommandContext(f.Context(), command[0], command[1:]...)
	_, err := cmd.StdinPipe()
	hosttest.Must(f.T, err)
	hosttest.Must(f.T, cmd.Start())
	f.Cleanup(func() { _ = cmd.Wait() })
	pid := cmd.Process.Pid
	if cgroup != "" {
		f.sh(fmt.Sprintf(`for h in /sys/fs/cgroup/*; do mkdir -p $h/%[1]s; echo %[2]d >$h/%[1]s/cgroup.procs; done`, cgroup, pid))
	}
	return f.process(pid)
}

func (f *fixture) process(pid int) processID {
	startTime, err := strconv.ParseUint(strings.TrimSpace(f.sh(fmt.Sprintf("cut -d' ' -f22 /proc/%d/stat", pid))), 10, 64)
	hosttest.Must(f.T, err)
	return processID{pid, startTime}
}

// shimCommand makes a shell look like a shim.
func (f *fixture) shimCommand(dir, address string) []string {
	f.sh(fmt.Sprintf("mkdir -p %[1]s; [ -e %[1]s/shim ] || cp /bin/sh %[1]s/shim", dir))
	return []string{dir + "/shim", "-c", "read line", "-namespace", "k8s.io", "-address", address}
}

func (f *fixture) wantRunning(want bool, processes ...processID) {
	f.Helper()
	for i, p := range processes {
		if p.running() != want {
			f.Errorf("process %d of the list runs: %v, want %v", i+1, !want, want)
		}
	}
}

func sandboxID(digit int) string { return strings.Repeat(strconv.Itoa(digit), 64) }

func (f *fixture) recordRuncState(id string, init processID, cgroup string) {
	hosttest.Write(f.T, filepath.Join(f.Paths.RuncRoot(), "k8s.io", id, "state.json"), fmt.Sprintf(
		`{"init_process_pid": %d, "init_process_start": %d, "cgroup_paths": {"": "/sys/fs/cgroup/unified/%s"}}`, init.pid, init.startTime, cgroup))
}

// runPod leaves what containerd, runc, the kubelet and the network plugins leave for a running pod.
func (f *fixture) runPod(number int) processID {
	id, uid := sandboxID(number), fmt.Sprintf("uid-%d", number)
	cgroup := fmt.Sprintf("kubepods/burstable/pod%s/%s", uid, id)
	pause := f.start(cgroup, "cat")
	f.recordRuncState(id, pause, cgroup)

	bundle := filepath.Join(f.Paths.ContainerdState(), tasksDir, "k8s.io", id)
	netNS := fmt.Sprintf("/run/netns/cni-%d", number)
	hosttest.Write(f.T, bundle+"/config.json", fmt.Sprintf(`{"linux": {"namespaces": [{"type": "pid"}, {"type": "network", "path": %q}]},
		"annotations": {"io.kubernetes.cri.container-type": "sandbox", "io.kubernetes.cri.sandbox-uid": %q}}`, netNS, uid))
	hosttest.Write(f.T, fmt.Sprintf("%s/atoll-%s-eth0", layout.CNIResults, id), fmt.Sprintf(`{"netns": %q}`, netNS))
	hosttest.Touch(f.T, layout.CNIResults, "cni-loopback-"+id+"-lo")
	hosttest.Touch(f.T, f.Paths.ContainerdRoot(), tasksDir+"/k8s.io/"+id+"/")
	hosttest.Touch(f.T, shimSocketDir, fmt.Sprintf("%x", sha256.Sum256([]byte(f.Paths.ContainerdSocket()+"/k8s.io/"+id))))
	f.sh(fmt.Sprintf(`N=%d U=%s B=%s NS=%s
		mkdir -p $B/rootfs $K/pods/$U/volumes/token /run/netns /var/log/pods/default_web_$U/web /var/log/containers
		mount -t tmpfs none $B/rootfs; mount -t tmpfs none $K/pods/$U/volumes/token
		touch $NS /var/log/pods/default_web_$U/web/0.log; unshare --net=$NS true
		ln -s /var/log/pods/default_web_$U/web/0.log /var/log/containers/web-$N.log
		[ -n "$(ip link show type bridge)" ] || ip link add atoll0 type bridge
		ip link add veth0000000$N master atoll0 type veth peer name eth0 netns $NS`, number, uid, bundle, netNS))
	f.mapHostPort(id)
	return pause
}

func (f *fixture) mapHostPort(id string) {
	f.sh(fmt.Sprintf(`nft -f - <<END
add table ip cni_hostport
add chain ip cni_hostport hostports
add chain ip cni_hostport prerouting { type nat hook prerouting priority dstnat; }
add chain ip cni_hostport masquerading { type nat hook postrouting priority srcnat; }
flush chain ip cni_hostport prerouting
add rule ip cni_hostport prerouting fib daddr type local jump hostports
add rule ip cni_hostport hostports tcp dport 80 dnat to 10.244.0.2:80 comment "%[1]s"
add rule ip cni_hostport masquerading ip saddr 10.244.0.2 ip daddr 10.244.0.2 masquerade comment "%[1]s"
END`, id))
}

// occupy keeps the mount at dir busy.
func (f *fixture) occupy(dir string) {
	file, err := os.Open(dir)
	hosttest.Must(f.T, err)
	f.Cleanup(func() { _ = file.Close() })
}
