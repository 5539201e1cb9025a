package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/lab"
)

// hostOf boots one from an archive of `make other-hosts`.
func (s site) hostOf(t *testing.T, archive string, system lab.System, booted string) host {
	system.Archive = filepath.Join(setting(t, "ATOLL_IMAGES"), archive)
	h := s.host(t, lab.HostSpec{Name: "node", System: system})
	eventually(t, func() error {
		_, err := h.Output(t.Context(), "sh", "-c", booted)
		return err
	})
	return h
}

// servesAsInstalled installs a lone node, and returns once its sample answers another host.
func (s site) servesAsInstalled(t *testing.T, h host) (again func()) {
	outsider := s.host(t, lab.HostSpec{Name: "outsider"})
	h.load(t, "nginx.tar")
	h.atoll(t, withPods("install", "controller", "--single", "--start")...)
	connect(t, h).deployWeb(t)
	again = func() {
		outsider.awaitPage(t, h.url(30080, "/"), "hostname: web-")
		awaitHealthy(t, h)
	}
	again()
	return again
}

func (h host) resetsCleanly(t *testing.T) {
	h.atoll(t, "stop")
	h.atoll(t, "reset")
	equal(t, "what is left", h.sh(t, `set +e; ls -A /var/lib/k0s 2>/dev/null | grep -vx backups; grep k0s /proc/mounts; ls /etc/init.d /etc/systemd/system 2>/dev/null | grep k0s || true`), "")
	processes, err := h.Processes()
	must(t, err)
	for _, p := range processes {
		must(t, unless(!isAtolls(p) && !strings.Contains(strings.Join(p.Args, " "), "containerd-shim"), "%q still runs", p.Args))
	}
}

func TestOtherHostWithBusyBox(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.hostOf(t, "busybox-root.tar", lab.System{Init: lab.OpenRC, WithExecutable: true}, "grep -qx default /run/openrc/softlevel && [ ! -e /run/openrc/rc.starting ]")
	equal(t, "the shell and mount", h.sh(t, "readlink /bin/sh; readlink /bin/mount"), "busybox\nbusybox")
	serves := s.servesAsInstalled(t, h)
	must(t, h.Stop())
	must(t, h.Start(t.Context()))
	serves()
	h.resetsCleanly(t)
}

func TestOtherHostWithAReadOnlyUsr(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	spec := machineSpec("node", "192.0.2.3")
	spec.NAT, spec.System.WithExecutable = false, true
	h := s.machine(t, spec)
	h.program = "/opt/bin/atoll"
	h.sh(t, "mkdir -p /opt/bin; cp /usr/local/bin/atoll /opt/bin/; mount --bind /usr /usr; mount -o remount,bind,ro /usr; ! touch /usr/libexec/written")
	s.servesAsInstalled(t, h)
	h.resetsCleanly(t)
}

// TestOtherHostWithItsOwnRuntime has the build for package maintainers, and the distribution's runc and plugins.
func TestOtherHostWithItsOwnRuntime(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.hostOf(t, "runtime-root.tar", lab.System{Init: lab.Systemd}, "systemctl is-system-running --wait; systemctl disable --now containerd")
	install := func(names ...string) {
		for _, name := range names {
			h.receive(t, filepath.Join(filepath.Dir(setting(t, "ATOLL_BINARY")), "bare", name), "/usr/"+name)
		}
	}
	install("bin/atoll")
	h.refuses(t, withPods("controller", "--single"), "finds no atoll-policy, containerd-shim-runc-v2, pause;")
	install("libexec/atoll/atoll-policy", "libexec/atoll/containerd-shim-runc-v2", "libexec/atoll/pause")
	s.servesAsInstalled(t, h)
	equal(t, "the programs in the data directory", h.sh(t, "find /var/lib/k0s/bin -type f; readlink /var/lib/k0s/bin/host/cni/bridge"), "/usr/lib/cni/bridge")
	h.resetsCleanly(t)
	h.sh(t, "runc --version; test -x /usr/lib/cni/bridge")
}
