package payload

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// TestMain lets the test executable stand in for a mount helper, which reports its environment.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "mount.probe" {
		fmt.Print(os.Environ())
		os.Exit(42)
	}
	m.Run()
}

// A bareHost is a root directory that holds the payload and nothing else: no /etc, no libc, no /proc.
type bareHost struct {
	t    *testing.T
	root string
	// dir is the payload as seen from inside.
	dir Dir
}

// onBareHost runs test in namespaces of its own.
func onBareHost(t *testing.T, test func(bareHost)) {
	t.Helper()
	if _, err := openAsset(assets, "programs"); err != nil {
		skipOutsideCI(t, err.Error())
	}
	if inOwnNamespaces(t) {
		root := tmpfs(t, 0, "")
		dir := unpackBuilt(t, filepath.Join(root, "data dir"))
		test(bareHost{t, root, Dir(strings.TrimPrefix(string(dir), root))})
	}
}

// run returns the output and exit code of a program.
func (h bareHost) run(input, path string, args ...string) (string, int) {
	h.t.Helper()
	cmd := &exec.Cmd{
		Path: path, Args: append([]string{filepath.Base(path)}, args...), Env: []string{"ONLY=this"}, Dir: "/",
		Stdin: strings.NewReader(input), SysProcAttr: &syscall.SysProcAttr{Chroot: h.root},
	}
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(h.t, err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func (h bareHost) tool(name string) string { return filepath.Join(h.dir.fallback(name), name) }

// expect checks that a program succeeds and prints want.
func (h bareHost) expect(want, path string, args ...string) {
	h.t.Helper()
	if output, code := h.run("", path, args...); code != 0 || !strings.Contains(output, want) {
		h.t.Fatalf("%s %q: exit code %d and output %q, want %q", path, args, code, output, want)
	}
}

func (h bareHost) mkdir(dirs ...string) {
	h.t.Helper()
	for _, dir := range dirs {
		must(h.t, os.Mkdir(filepath.Join(h.root, dir), 0o755))
	}
}

func TestProgramsStartOnABareHost(t *testing.T) {
	onBareHost(t, func(h bareHost) {
		h.expect("libseccomp: ", h.dir.Runc(), "--version")
		h.expect("Version:  2.", h.dir.Shim(), "-v")
		h.expect("pause.c v3.", h.dir.Pause(), "-v")
		for _, plugin := range []string{"bridge", "host-local", "loopback", "portmap", "bandwidth"} {
			h.expect("CNI "+plugin+" plugin v1.", filepath.Join(h.dir.CNIPlugins(), plugin))
		}
		h.expect("CNI atoll-policy plugin", filepath.Join(h.dir.CNIPlugins(), "atoll-policy"))
	})
}

func TestFallbackNftOnABareHost(t *testing.T) {
	onBareHost(t, func(h bareHost) {
		nft := h.tool("nft")
		if version, _ := h.run("", nft, "--version"); !isRecentNft(version) {
			t.Fatalf("kube-proxy would refuse %q", version)
		}
		const rules = `
			add table ip t
			add chain ip t service
			add chain ip t prerouting { type nat hook prerouting priority -100 ; }
			add map ip t services { type ipv4_addr . inet_proto . inet_service : verdict ; }
			add element ip t services { 192.0.2.1 . tcp . 80 : goto service }
			add element ip t services { 192.0.2.1 . udp . 53 : goto service }
			add element ip t services { 192.0.2.1 . sctp . 9 : goto service }
			add rule ip t prerouting ip daddr . meta l4proto . th dport vmap @services
			add rule ip t service meta l4proto tcp dnat to 192.0.2.2:8080
			add rule ip t prerouting udp dport 8053 dnat to 192.0.2.2:53
		`
		if output, code := h.run(rules, nft, "-f", "-"); code != 0 || output != "" {
			t.Fatalf("exit code %d: %s", code, output)
		}
		// kube-proxy must read back what it wrote.
		for _, element := range []string{`"tcp", 80`, `"udp", 53`, `"sctp", 9`} {
			h.expect(element, nft, "--json", "list", "map", "ip", "t", "services")
		}
	})
}

func TestFallbackMountOnABareHost(t *testing.T) {
	onBareHost(t, func(h bareHost) {
		mount, umount := h.tool("mount"), h.tool("umount")
		h.mkdir("proc", "a volume", "target")
		h.expect("", mount, "-t", "proc", "proc", "/proc")

		// These are the kubelet's commands for a Secret and for a read-only subPath of it.
		h.expect("", mount, "-t", "tmpfs", "-o", "size=1048576", "tmpfs", "/a volume")
		h.mkdir("a volume/key")
		h.expect("", mount, "--no-canonicalize", "-o", "bind", "/a volume", "/target")
		h.expect("", mount, "--no-canonicalize", "-o", "bind,remount,ro", "/a volume", "/target")
		key := filepath.Join(h.root, "target/key")
		if err := unix.Access(key, unix.W_OK); !errors.Is(err, unix.EROFS) {
			t.Errorf("access to a read-only bind mount: %v", err)
		}

		h.expect("", umount, "/target")
		if _, err := os.Stat(key); err == nil {
			t.Error("still mounted")
		}
		if output, code := h.run("", umount, "/target"); code != 32 || output != "umount: /target: not mounted.\n" {
			t.Errorf("the kubelet looks for \"not mounted\": got exit code %d and %q", code, output)
		}
	})
}

func TestLauncherLeaksNothingToMountHelpers(t *testing.T) {
	onBareHost(t, func(h bareHost) {
		self, err := os.ReadFile("/proc/self/exe")
		must(t, err)
		h.mkdir("sbin", "target")
		must(t, os.WriteFile(filepath.Join(h.root, "sbin/mount.probe"), self, 0o755))
		if output, code := h.run("", h.tool("mount"), "-t", "probe", "source", "/target"); code != 42 || output != "[ONLY=this]" {
			t.Errorf("got exit code %d and environment %s", code, output)
		}
	})
}

func TestLicensesCoverEveryKindOfPart(t *testing.T) {
	text, err := Licenses()
	if errors.Is(err, ErrNotBuilt) {
		skipOutsideCI(t, err.Error())
	}
	must(t, err)
	for _, want := range []string{
		"atoll.dev/atoll: LICENSE", "k8s.io/kubernetes v", "github.com/opencontainers/runc v",
		"github.com/seccomp/libseccomp-golang v", "github.com/containernetworking/plugins v", "\nGo go1.",
		"source package libseccomp=", "source package glibc=", "source package nftables=", "source package util-linux=",
		"GNU GENERAL PUBLIC LICENSE", "GNU LESSER GENERAL PUBLIC LICENSE",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the notices lack %q", want)
		}
	}
}
