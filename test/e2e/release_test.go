package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab"
)

func (h host) receive(t testing.TB, local, path string) {
	t.Helper()
	file, err := os.Open(local)
	must(t, err)
	defer file.Close()
	must(t, h.CopyFile(path, file, 0o755))
}

func TestOperatorsTool(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d, node := s.desk(t), s.machine(t, machineSpec("node", "192.0.2.3"))
	d.receive(t, filepath.Join(filepath.Dir(setting(t, "ATOLL_BINARY")), "atollctl"), "/usr/bin/atollctl")
	d.program = "atollctl"
	d.refuses(t, []string{"controller"}, "unknown command")
	d.carry(t, "nginx.tar", "/root/nginx.tar")
	d.declare(t, []string{entry(node, "single", flags(), "files: [{src: nginx.tar, dstDir: /var/lib/k0s/images}]")})
	d.fails(t, []string{"apply"}, "name the executable to upload")
	pack := []string{"airgap", "kit", "-c", clusterFile, "-o", "/root/site.kit"}
	d.refuses(t, pack, "--executable")
	d.atoll(t, append(pack, "--executable=/usr/local/bin/atoll")...)

	apply := []string{"apply", "--kit", "site.kit"}
	d.says(t, apply, "founding the cluster")
	d.admin(t, node).deployWeb(t)
	d.awaitPage(t, node.url(30080, "/"), "hostname: web-")
	d.says(t, apply, "nothing was changed")
	d.print(t, "backup", "-o", "backup.tar.gz")
	d.print(t, "reset", "--force")
	blank(t, node)
}

// emulate gives QEMU's rule to a user namespace, so that the machine's binfmt_misc stays as it is. That takes Linux 6.7.
const emulate = `
systemd-run --quiet --unit=emulation unshare --user --mount sleep infinity
pid=$(systemctl show -P MainPID emulation)
until [ "$(cat /proc/$pid/comm)" = sleep ]; do sleep 0.1; done
echo 0 0 4294967295 | tee /proc/$pid/uid_map >/proc/$pid/gid_map
nsenter -t $pid --user --mount sh -ec 'mount -t binfmt_misc none /mnt; cat /root/rule >/mnt/register'
printf '#!/bin/sh\nexec nsenter -t %s --user "$@"\n' $pid >/usr/bin/emulated
printf '#!/bin/sh\nexec emulated /opt/atoll "$@"\n' >/usr/bin/k0s
chmod +x /usr/bin/emulated /usr/bin/k0s
`

// emulating boots a host whose atoll is the foreign release.
func (s site) emulating(t *testing.T, name, address string) host {
	qemu, cpu := setting(t, "ATOLL_QEMU"), setting(t, "ATOLL_CPU")
	h := s.machine(t, machineSpec(name, address))
	h.receive(t, setting(t, "ATOLL_RELEASE"), "/opt/atoll")
	h.receive(t, filepath.Join(qemu, "usr/bin/qemu-"+cpu+"-static"), "/usr/libexec/qemu-binfmt/"+cpu+"-binfmt-P")
	h.receive(t, filepath.Join(qemu, "usr/lib/binfmt.d/qemu-"+cpu+".conf"), "/root/rule")
	h.sh(t, emulate)
	return h
}

// TestForeignRelease is `make dist-test`. runc cannot start a container under qemu-user, so the pods run on a native worker.
func TestForeignRelease(t *testing.T) {
	s := newSite(t)
	controller := s.emulating(t, "controller", "192.0.2.3")
	controller.write(t, "/etc/k0s/k0s.yaml", "spec: {api: {address: 192.0.2.3}, storage: {etcd: {peerAddress: 192.0.2.3}}}")
	t.Log(controller.atoll(t, "version", "--all"))
	controller.sh(t, "systemd-run --unit=k0scontroller k0s controller")
	within(t, 10*time.Minute, func() error {
		_, err := controller.try(t, "kubectl", "get", "serviceaccount", "default")
		return err
	})
	c, worker := connect(t, controller), s.host(t, lab.HostSpec{Name: "worker"})
	c.join(t, worker)
	c.deployWeb(t)
	token := c.token(t)
	controller.awaitPage(t, worker.url(30080, "/"), "hostname: web-")
	controller.atoll(t, "backup", "--save-path=/root")
	controller.sh(t, "systemctl stop k0scontroller")

	node := s.emulating(t, "node", "192.0.2.4")
	node.sh(t, `systemd-run --unit=k0sworker k0s worker --ignore-pre-flight-checks "$1"`, token)
	eventually(t, func() error { return containing(node.sh(t, "k0s ctr version 2>&1 || true"), "Server:") })
	node.sh(t, "systemctl stop k0sworker")
	for command, says := range map[string]string{
		"programs/runc --version": "libseccomp: 2.", "programs/containerd-shim-runc-v2 -v": "Version:", "pause -v": "pause.c v",
		"cni/bridge": "CNI bridge", "cni/host-local": "CNI host-local", "cni/loopback": "CNI loopback", "cni/portmap": "CNI portmap",
		"cni/bandwidth": "CNI bandwidth", "cni/atoll-policy": "atoll",
		"fallback/mount/mount --version": "util-linux", "fallback/umount/umount --version": "util-linux",
	} {
		must(t, wrap(command, containing(node.sh(t, `cd /var/lib/k0s/bin/*/ && emulated ./$1 2>&1`, command), says)))
	}
	// qemu-user has no netfilter sockets, and nft opens one as soon as it has its libraries.
	must(t, containing(node.sh(t, `emulated /var/lib/k0s/bin/*/fallback/nft/nft --version 2>&1 || true`), "Unable to initialize Netlink socket"))
	// Byte 18 of an ELF file names its machine.
	equal(t, "the machines of the executable and its payload", node.sh(t, `find /opt/atoll /var/lib/k0s/bin -type f | while read -r file; do
		[ "$(head -c 4 "$file" | tail -c 3)" != ELF ] || od -An -j18 -N2 -tu2 "$file"; done | sort -u | wc -l`), "1")
}
