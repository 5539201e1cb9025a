// Package vm runs what `make dist` writes on Debian's own kernel, in QEMU. Use `make vm-test`.
package vm

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/internal/lab/labtest"
)

// patience bounds every wait. Each instruction is emulated.
const patience = 12 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	labtest.Must(t, err)
}

func setting(t *testing.T, name string) string {
	t.Helper()
	if os.Getenv(name) == "" {
		t.Skipf("%s is not set; run `make vm-test`", name)
	}
	return os.Getenv(name)
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Second) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", patience, err)
		}
	}
}

// machine is a VM that reaches nothing, and whose sshd the test reaches on loopback.
type machine struct {
	base, disk, cargo string
	// kernelArgs take effect at the next boot.
	kernelArgs string
	qemu       *exec.Cmd
	ssh        *ssh.Client
}

// newMachine boots a fresh one, with files in /root by their names there.
func newMachine(t *testing.T, files map[string]string) *machine {
	dir := t.TempDir()
	m := &machine{base: setting(t, "ATOLL_VM"), disk: filepath.Join(dir, "disk.qcow2"), cargo: filepath.Join(dir, "cargo.tar")}
	files["nginx.tar"], files["web.yaml"] = filepath.Join(setting(t, "ATOLL_IMAGES"), "nginx.tar"), "../../examples/web.yaml"
	var cargo bytes.Buffer
	archive := tar.NewWriter(&cargo)
	for name, path := range files {
		content, err := os.ReadFile(path)
		must(t, errors.Join(err, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})))
		_, err = archive.Write(content)
		must(t, err)
	}
	must(t, errors.Join(archive.Close(), os.WriteFile(m.cargo, cargo.Bytes(), 0o644),
		exec.Command("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(m.base, "disk.img"), m.disk).Run()))
	t.Cleanup(func() {
		if t.Failed() && m.ssh != nil {
			log, _ := m.try("journalctl --no-pager --output=short-monotonic; docker logs node 2>&1 || true")
			saved := filepath.Join(m.base, t.Name()+".log")
			t.Logf("the journal is in %s (%v)", saved, os.WriteFile(saved, []byte(log), 0o644))
		}
		m.cutPower()
	})
	m.boot(t)
	m.sh(t, "tar -xf /dev/vdb; sync")
	return m
}

func (m *machine) boot(t *testing.T) {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	m.qemu = exec.Command("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand", "-smp", "2", "-m", "6G",
		"-nodefaults", "-display", "none", "-serial", "file:"+filepath.Join(m.base, "console.log"),
		"-kernel", filepath.Join(m.base, "vmlinuz"), "-initrd", filepath.Join(m.base, "initrd.img"), "-append", "root=/dev/vda console=ttyS0 quiet mitigations=off "+m.kernelArgs,
		"-drive", "if=virtio,format=qcow2,file="+m.disk, "-drive", "if=virtio,format=raw,readonly=on,file="+m.cargo,
		"-device", "virtio-rng-pci", "-nic", fmt.Sprintf("user,model=virtio-net-pci,restrict=on,ipv6=off,hostfwd=tcp:%s-10.0.2.15:22", free.Addr()))
	m.qemu.Stderr, m.qemu.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, m.qemu.Start())
	config := m.login(t)
	eventually(t, func() error {
		conn, err := net.Dial("tcp", free.Addr().String())
		if err != nil {
			return err
		}
		// QEMU takes the connection even while nothing listens behind it.
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		link, channels, requests, err := ssh.NewClientConn(conn, "vm", config)
		if err == nil {
			m.ssh, err = ssh.NewClient(link, channels, requests), conn.SetDeadline(time.Time{})
		}
		return err
	})
}

func (m *machine) login(t *testing.T) *ssh.ClientConfig {
	private, privateErr := os.ReadFile(filepath.Join(m.base, "key"))
	public, publicErr := os.ReadFile(filepath.Join(m.base, "host.pub"))
	signer, signerErr := ssh.ParsePrivateKey(private)
	host, _, _, _, err := ssh.ParseAuthorizedKey(public)
	must(t, errors.Join(privateErr, publicErr, signerErr, err))
	return &ssh.ClientConfig{User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyCallback: ssh.FixedHostKey(host), HostKeyAlgorithms: []string{host.Type()}}
}

// cutPower loses all that the guest has not written to its disk.
func (m *machine) cutPower() {
	if m.qemu != nil {
		_, _ = m.qemu.Process.Kill(), m.qemu.Wait()
	}
	if m.ssh != nil {
		_ = m.ssh.Close()
	}
	m.qemu = nil
}

func (m *machine) try(script string) (string, error) {
	session, err := m.ssh.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	defer time.AfterFunc(patience, func() { _ = session.Close() }).Stop()
	output, err := session.CombinedOutput("set -eo pipefail\n" + script)
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func (m *machine) sh(t *testing.T, script string) string {
	t.Helper()
	output, err := m.try(script)
	must(t, err)
	return output
}

func (m *machine) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return m.ssh.DialContext(ctx, network, address)
}

// awaitPage waits until the sample answers at an address that the VM reaches.
func (m *machine) awaitPage(t *testing.T, address string) {
	t.Helper()
	eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		conn, err := m.dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
		if page, err := io.ReadAll(conn); !bytes.Contains(page, []byte("hostname: web-")) {
			return errors.Join(fmt.Errorf("%s says %q", address, page), err)
		}
		return nil
	})
}
