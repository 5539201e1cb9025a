package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab/cgroup"
)

func TestDiskHoldsOnlyTheExecutable(t *testing.T) {
	h := newHost(t)
	var files []string
	must(t, fs.WalkDir(os.DirFS(h.dir.root()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (!entry.IsDir() || path == "etc") {
			files = append(files, path)
		}
		return err
	}))
	if !slices.Equal(files, []string{"usr/local/bin/atoll"}) {
		t.Errorf("the disk holds %v", files)
	}
	for _, path := range []string{"/", "/usr/local/bin", "/usr/local/bin/atoll"} {
		info, err := os.Stat(h.Path(path))
		must(t, err)
		if info.Mode().Perm() != 0o755 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestProcessesRunInTheHostsNamespacesAndCgroups(t *testing.T) {
	h := newHost(t)
	must(t, h.StartDaemon(t.Context(), "daemon"))
	awaitDaemon(t, h, 1)
	startIdle(t, h.Command(t.Context(), "atoll", "idle", "command"))
	init, err := h.dir.initPID(t.Context())
	must(t, err)

	namespace := func(pid int, kind string) string {
		id, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		must(t, err)
		return id
	}
	for _, kind := range []string{"cgroup", "ipc", "mnt", "net", "pid", "uts"} {
		if namespace(init, kind) == namespace(os.Getpid(), kind) {
			t.Errorf("the host shares the machine's %s namespace", kind)
		}
		for _, arg := range []string{"daemon", "command"} {
			if pids := pidsOf(t, h, arg); len(pids) != 1 || namespace(pids[0], kind) != namespace(init, kind) {
				t.Errorf("the %s, %v, is not in the host's %s namespace", arg, pids, kind)
			}
		}
	}
	for line := range strings.Lines(cat(t, h, "/proc/self/cgroup") + "\n") {
		if !strings.HasSuffix(line, ":/\n") && line != "0::/init.scope\n" {
			t.Errorf("a command is in the cgroup %q", line)
		}
	}
	if name := cat(t, h, "/proc/sys/kernel/hostname"); name != "one" {
		t.Errorf("the host is named %q", name)
	}
}

func TestHostCanMakeCgroupsForPods(t *testing.T) {
	h := newHost(t)
	hierarchies, err := cgroup.Hierarchies()
	must(t, err)
	pods, limits := "/memory/kubepods", []string{"memory.limit_in_bytes"}
	if hierarchies[0].Sole() {
		pods, limits = "/kubepods", []string{"memory.max", "cpu.max", "cpuset.cpus", "pids.max"}
	}
	must(t, os.Mkdir(h.Path(cgroup.Top+pods), 0o755))
	for _, limit := range limits {
		if _, err := h.ReadFile(filepath.Join(cgroup.Top, pods, limit)); err != nil {
			t.Error(err)
		}
	}
}

func TestMachineWideSettingsAreOutOfReach(t *testing.T) {
	h := newHost(t)
	for _, path := range []string{"/proc/sys/vm/overcommit_memory", "/proc/sys/kernel/panic", "/proc/sys/kernel/panic_on_oops"} {
		before, err := os.ReadFile(path)
		must(t, err)
		// Checked first, so that a broken shield fails the test without changing the machine.
		var info unix.Statfs_t
		must(t, unix.Statfs(h.Path(path), &info))
		if info.Type != unix.TMPFS_MAGIC {
			t.Fatalf("%s is not a plain file", path)
		}
		must(t, os.WriteFile(h.Path(path), []byte("77"), 0o644))
		after, err := os.ReadFile(path)
		must(t, err)
		if inside := cat(t, h, path); inside != "77" || string(after) != string(before) {
			t.Errorf("%s is %q in the host, and went from %q to %q on the machine", path, inside, before, after)
		}
	}
	for path, want := range map[string]bool{"/proc/sys/vm/swappiness": true, "/sys/kernel": true, "/proc/sys/net/ipv4/ip_forward": false} {
		var info unix.Statfs_t
		must(t, unix.Statfs(h.Path(path), &info))
		if got := info.Flags&unix.ST_RDONLY != 0; got != want {
			t.Errorf("%s is read-only: %t", path, got)
		}
	}
}

func TestKernelLogOpensAndStaysSilent(t *testing.T) {
	log, err := os.Open(newHost(t).Path("/dev/kmsg"))
	must(t, err)
	must(t, log.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := log.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the read did not wait: %v", err)
	}
	must(t, log.Close())
}

func TestFilesStayInsideTheHost(t *testing.T) {
	h := newHost(t)
	outside := t.TempDir()
	must(t, os.Symlink(outside, h.Path("/link")))
	for _, prepare := range []func() error{func() error { return nil }, h.Stop} {
		must(t, prepare())
		must(t, h.WriteFile(outside+"/direct", nil, 0o600))
		must(t, h.WriteFile("/link/linked", nil, 0o600))
		if entries, err := os.ReadDir(outside); err != nil || len(entries) > 0 {
			t.Errorf("the machine's directory holds %v, %v", entries, err)
		}
	}
}

// startIdle returns once the stand-in handles signals.
func startIdle(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
}

func TestCommandPassesStreamsEnvironmentAndExitCode(t *testing.T) {
	h := newHost(t)
	cmd := h.Command(t.Context(), "atoll", "cat", "/dev/stdin")
	cmd.Stdin = strings.NewReader("typed")
	if out, err := cmd.Output(); err != nil || string(out) != "typed" {
		t.Errorf("got %q, %v", out, err)
	}
	cmd = h.Command(t.Context(), "atoll", "env")
	cmd.Env = append(cmd.Env, "EXTRA=1")
	if out, err := cmd.Output(); err != nil || string(out) != "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root EXTRA=1\n" {
		t.Errorf("got %q, %v", out, err)
	}
	for want, argv := range map[int][]string{42: {"atoll", "exit", "42"}, 127: {"sh"}, 126: {"/dev/null"}} {
		cmd = h.Command(t.Context(), argv...)
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != want {
			t.Errorf("%v: %v, want code %d", argv, err, want)
		}
	}
	must(t, h.Stop())
	_, err := h.Output(t.Context(), "atoll", "env")
	wantError(t, err, "host one is not running")
}

func TestCommandEndsWithASignalItsContextOrItsHost(t *testing.T) {
	h := newHost(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	terminated, cancelled, cut := h.Command(t.Context(), "atoll", "idle"), h.Command(ctx, "atoll", "idle"), h.Command(t.Context(), "atoll", "idle")
	for _, cmd := range []*exec.Cmd{terminated, cancelled, cut} {
		startIdle(t, cmd)
	}
	must(t, terminated.Process.Signal(syscall.SIGTERM))
	must(t, terminated.Wait())
	cancel()
	wantError(t, cancelled.Wait(), "137")
	if left := pidsOf(t, h, "idle"); len(left) != 1 {
		t.Errorf("%v are left, want one", left)
	}
	must(t, h.Stop())
	if cut.Wait() == nil {
		t.Error("a power cut counts as success")
	}
}
