package e2e

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/internal/lab"
)

const operatorKeyFile = "/root/.ssh/id_ed25519"

// inits names the init systems, for subtests.
var inits = map[string]lab.Init{"systemd": lab.Systemd, "openrc": lab.OpenRC}

// operatorKey opens every machine of this run.
var operatorKey = sync.OnceValue(func() ed25519.PrivateKey {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed)
	return ed25519.NewKeyFromSeed(seed)
})

// machineSpec describes a VM as a desktop hypervisor makes it: systemd, no atoll, the
// shared NAT address and the default route on eth0, and address on eth1.
func machineSpec(name, address string) lab.HostSpec {
	return lab.HostSpec{Name: name, Address: netip.MustParseAddr(address), NAT: true, System: lab.System{Init: lab.Systemd}}
}

// machine boots a Debian host, and returns once the operator can log in as root. Its helpers call the executable k0s.
func (s site) machine(t testing.TB, spec lab.HostSpec) host {
	t.Helper()
	spec.System.Archive = filepath.Join(setting(t, "ATOLL_IMAGES"), "debian-root.tar")
	h := s.host(t, spec)
	if !spec.System.WithExecutable {
		h.program = "k0s"
	}
	h.awaitBoot(t)
	h.authorize(t, "root")
	return h
}

// operator boots the workstation, at 192.0.2.100: it has atoll, the OpenSSH client and operatorKeyFile.
func (s site) operator(t testing.TB) host {
	t.Helper()
	spec := machineSpec("operator", "192.0.2.100")
	spec.System.WithExecutable = true
	h := s.machine(t, spec)
	block, err := ssh.MarshalPrivateKey(operatorKey(), "operator")
	must(t, err)
	h.write(t, operatorKeyFile, string(pem.EncodeToMemory(block)))
	return h
}

// awaitBoot waits until the init system has started all services, sshd among them.
func (h host) awaitBoot(t testing.TB) {
	t.Helper()
	booted := `systemctl is-system-running --wait; systemctl is-active ssh`
	if h.Init() == lab.OpenRC {
		booted = `[ -e /run/openrc/started/ssh ] && [ ! -e /run/openrc/rc.starting ]`
	}
	eventually(t, func() error {
		if _, err := h.Output(t.Context(), "sh", "-c", booted); err != nil {
			return err
		}
		conn, err := h.DialContext(t.Context(), "tcp", netip.AddrPortFrom(h.Address(), 22).String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// reboot cuts a machine's power, and waits until it is back.
func (h host) reboot(t testing.TB) {
	t.Helper()
	must(t, h.Stop())
	must(t, h.Start(t.Context()))
	h.awaitBoot(t)
}

// sh runs a script that must succeed on a machine, with args as $1 and so on, and returns its trimmed output.
func (h host) sh(t testing.TB, script string, args ...string) string {
	t.Helper()
	output, err := h.Output(t.Context(), append([]string{"sh", "-ec", script, "sh"}, args...)...)
	must(t, err)
	return strings.TrimSpace(string(output))
}

func (h host) authorize(t testing.TB, user string) {
	t.Helper()
	key, err := ssh.NewPublicKey(operatorKey().Public())
	must(t, err)
	h.sh(t, `cd "$(getent passwd "$1" | cut -d: -f6)"; umask 077; mkdir -p .ssh; printf %s "$2" >.ssh/authorized_keys; chown -R "$1:" .ssh`,
		user, string(ssh.MarshalAuthorizedKey(key)))
}

// privilege is how a user becomes root: a script that grants it to $1.
type privilege string

const (
	unprivileged     privilege = `:`
	withSudo         privilege = `echo "$1 ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"`
	withSudoPassword privilege = `echo "$1 ALL=(ALL) ALL" >"/etc/sudoers.d/$1"`
	withDoas         privilege = `echo "permit nopass $1" >>/etc/doas.conf`

	userPassword = "correct horse"
)

// addUser makes a user who has userPassword and accepts the operator's key.
func (h host) addUser(t testing.TB, name string, grant privilege) {
	t.Helper()
	h.sh(t, `useradd --create-home --shell /bin/sh "$1"; echo "$1:$2" | chpasswd; `+string(grant), name, userPassword)
	h.authorize(t, name)
}

// daemonLog is what the daemon printed, whoever ran it. Only a running host can read its journal.
func daemonLog(h *lab.Host) ([]byte, error) {
	switch h.Init() {
	case lab.Systemd:
		return h.Output(context.Background(), "journalctl", "--output=cat", "--unit=k0scontroller", "--unit=k0sworker", "--unit=k3s", "--unit=k3s-agent")
	case lab.OpenRC:
		controller, _ := h.ReadFile("/var/log/k0scontroller.log")
		worker, _ := h.ReadFile("/var/log/k0sworker.log")
		return bytes.Join([][]byte{controller, worker}, nil), nil
	}
	return os.ReadFile(h.LogFile())
}

// TestMachines checks what the tests over SSH take for granted.
func TestMachines(t *testing.T) {
	before := machineSettings(t)
	s := newSite(t)
	operator := s.operator(t)
	login := func(t *testing.T, user string, to netip.Addr, command string) (string, error) {
		output, err := operator.Output(t.Context(), "ssh", "-oBatchMode=yes", "-oStrictHostKeyChecking=accept-new", fmt.Sprintf("%s@%s", user, to), command)
		return strings.TrimSpace(string(output)), err
	}
	answers := func(t *testing.T, user string, to netip.Addr, command, want string) {
		t.Helper()
		got, err := login(t, user, to, command)
		must(t, err)
		equal(t, command, got, want)
	}
	for name, init := range inits {
		t.Run(name, func(t *testing.T) {
			spec := machineSpec(name, "192.0.2.3")
			spec.System.Init, spec.Further = init, []lab.Card{{Segment: 1}}
			h := s.machine(t, spec)
			answers(t, "root", h.Address(), "cat /proc/1/comm", filepath.Base(string(init)))
			answers(t, "root", h.Address(), "for p in atoll k0s curl wget; do command -v $p; done; hostname", name)
			answers(t, "root", h.Address(), "ip -4 -br address | awk '/^eth/ {print substr($1, 1, 4), $3}'",
				"eth0 10.0.2.15/24\neth1 192.0.2.3/24\neth2 198.51.100.10/24")
			answers(t, "root", h.Address(), "echo $(ip route show default)", "default via 10.0.2.2 dev eth0")
			answers(t, "root", netip.MustParseAddr("10.0.2.15"), "hostname", "operator")
			_, err := h.process(string(init))
			must(t, err)

			for user, grant := range map[string]privilege{"sue": withSudo, "pat": withSudoPassword, "doug": withDoas, "nell": unprivileged} {
				h.addUser(t, user, grant)
			}
			h.reboot(t)
			answers(t, "sue", h.Address(), "sudo -n id -u", "0")
			answers(t, "pat", h.Address(), "sudo -n true || echo "+userPassword+" | sudo -S id -un", "root")
			answers(t, "doug", h.Address(), "sudo -n true || doas -n id -un", "root")
			answers(t, "nell", h.Address(), "sudo -n true || doas -n true || id -un", "nell")

			must(t, h.Remove())
			h = s.machine(t, spec)
			_, err = login(t, "root", h.Address(), "true")
			must(t, containing(fmt.Sprint(err), "HOST IDENTIFICATION HAS CHANGED"))
			operator.sh(t, "rm /root/.ssh/known_hosts")
			answers(t, "root", h.Address(), "ls /home", "")
			must(t, h.Remove())
			operator.sh(t, "rm /root/.ssh/known_hosts")
		})
	}

	must(t, s.Down())
	equal(t, "this machine's settings", machineSettings(t), before)
	if found, err := lab.Remove(s.Name()); found || err != nil {
		t.Errorf("the lab left files or cgroups behind: %v", err)
	}
}

// machineSettings are some that an init system changes when it may.
func machineSettings(t *testing.T) string {
	var all []byte
	for _, name := range []string{"self/cgroup", "sys/fs/file-max", "sys/fs/nr_open", "sys/kernel/core_pattern", "sys/kernel/ctrl-alt-del", "sys/kernel/hostname", "sys/kernel/pid_max"} {
		value, err := os.ReadFile("/proc/" + name)
		must(t, err)
		all = append(all, value...)
	}
	return string(all)
}
