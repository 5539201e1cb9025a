package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/hosttest"
)

const (
	debianRoot = "../../.build/images/debian-root.tar"
	shells     = "../../.build/debs/shells"
)

var (
	must      = hosttest.Must
	shell     = hosttest.Shell
	write     = hosttest.Write
	wantError = hosttest.WantError
	wantText  = hosttest.WantText
)

// onSite runs body in a throwaway Debian system with only a loopback network. It is both
// the operator's machine and the host. Every user accepts the key /keys/login, and /srv is on disk.
func onSite(t *testing.T, body func()) {
	t.Parallel()
	for _, needed := range []string{debianRoot, shells + "/complete"} {
		if _, err := os.Stat(needed); err != nil {
			hosttest.Unavailable(t, "run this test with make unit: "+err.Error())
		}
	}
	hosttest.Isolated(t, func() {
		const root = "/run/site"
		must(t, os.Mkdir(root, 0o755))
		must(t, unix.Mount("tmpfs", root, "tmpfs", 0, "mode=755"))
		shell(t, fmt.Sprintf(`tar -C %[1]s --numeric-owner -xpf %[2]s
			find %[3]s -type f \( -path "*/bin/busybox" -o -path "*/bin/tcsh" \) -exec cp {} %[1]s/usr/bin/ ";"`, root, debianRoot, shells))
		for dir, source := range map[string]string{"/proc": "/proc", "/srv": t.TempDir()} {
			must(t, unix.Mount(source, root+dir, "", unix.MS_BIND, ""))
		}
		outside, err := os.Open("/")
		must(t, err)
		must(t, unix.Chroot(root))
		must(t, os.Chdir("/"))
		// The temporary directory is removed from outside.
		t.Cleanup(func() { must(t, errors.Join(outside.Chdir(), unix.Chroot("."), outside.Close())) })
		os.Clearenv()
		must(t, errors.Join(os.Setenv("HOME", "/root"), os.Setenv("PATH", "/usr/sbin:/usr/bin")))
		must(t, unix.Sethostname([]byte("localhost")))
		write(t, "/etc/hosts", "127.0.0.1 localhost\n")
		shell(t, `ip link set lo up; mkdir -p /run/sshd /run/lock /keys; chmod 755 /srv /keys; cd /keys
			for key in login host; do ssh-keygen -q -t ed25519 -N '' -f $key; done; cp login.pub authorized`)
		body()
	}, "tar")
}

// sshd starts a server on every loopback address. The settings given win over the usual ones.
func sshd(t *testing.T, settings ...string) (port int) {
	t.Helper()
	port = freePort(t)
	config := fmt.Sprintf("/run/sshd-%d.conf", port)
	write(t, config, strings.Join(settings, "\n")+fmt.Sprintf(`
Port %d
HostKey /keys/host
AuthorizedKeysFile /keys/authorized
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM no
PidFile none
`, port))
	shell(t, fmt.Sprintf("/usr/sbin/sshd -f %s -E %s", config, sshdLog(port)))
	eventually(t, "sshd listens", func() bool { return strings.Contains(read(t, sshdLog(port)), "Server listening on 0.0.0.0") })
	return port
}

func sshdLog(port int) string { return fmt.Sprintf("/run/sshd-%d.log", port) }

func listen(t *testing.T) (net.Listener, int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).Port
}

func freePort(t *testing.T) int {
	listener, port := listen(t)
	must(t, listener.Close())
	return port
}

func addUser(t *testing.T, name, password string) {
	shell(t, fmt.Sprintf("useradd -m %s; echo %s | chpasswd", name, quote(name+":"+password)))
}

func builtInTarget(user string, port int) Target {
	return Target{SSH: &SSH{Address: "127.0.0.1", User: user, Port: port, KeyPath: "/keys/login"}}
}

func systemTarget(user string, port int) Target {
	return Target{OpenSSH: &OpenSSH{Address: "127.0.0.1", User: user, Port: port, KeyPath: "/keys/login"}}
}

// eachClient runs a subtest for our client and one for the system's.
func eachClient(t *testing.T, test func(t *testing.T, target func(user string, port int) Target)) {
	t.Run("ssh", func(t *testing.T) { test(t, builtInTarget) })
	t.Run("openSSH", func(t *testing.T) { test(t, systemTarget) })
}

func dial(t *testing.T, d *Dialer, target Target) *Host {
	t.Helper()
	h, err := d.Dial(t.Context(), target)
	must(t, err)
	t.Cleanup(func() { must(t, h.Close()) })
	return h
}

func dialError(t *testing.T, d *Dialer, target Target, parts ...string) {
	t.Helper()
	_, err := d.Dial(t.Context(), target)
	wantError(t, err, parts...)
}

func wantOutput(t *testing.T, h *Host, cmd Command, want string) {
	t.Helper()
	out, err := h.Output(t.Context(), cmd)
	must(t, err)
	wantEqual(t, string(out), want)
}

func wantEqual[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for !holds() {
		if backOff(ctx, 10*time.Millisecond) != nil {
			t.Fatal("never true: " + what)
		}
	}
}

// running counts the processes with text in their command line.
func running(text string) (n int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(strings.ReplaceAll(string(line), "\x00", " "), text) {
			n++
		}
	}
	return n
}

// together runs n calls at once, and fails the test for each error.
func together(t *testing.T, n int, call func(i int) error) {
	t.Helper()
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	must(t, errors.Join(errs...))
}

// user stands in for the person at the terminal. The last answer is repeated.
type user struct {
	answers, prompts, notices []string
}

func (u *user) dialer() *Dialer {
	d := &Dialer{Notice: func(text string) { u.notices = append(u.notices, text) }}
	if len(u.answers) > 0 {
		d.Ask = func(prompt string) (string, error) {
			u.prompts = append(u.prompts, prompt)
			return u.answers[min(len(u.prompts), len(u.answers))-1], nil
		}
	}
	return d
}

// cable carries connections to a port until it is pulled. It then drops all data and closes nothing.
func cable(t *testing.T, to int) (port int, pull func()) {
	listener, port := listen(t)
	pulled, pull := context.WithCancel(t.Context())
	carry := func(from, to net.Conn) {
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil || pulled.Err() != nil {
				break
			}
			_, _ = to.Write(buffer[:n])
		}
		if pulled.Err() != nil {
			<-t.Context().Done()
		}
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", to)); err == nil {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
	return port, pull
}
