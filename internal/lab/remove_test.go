package lab

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab/cgroup"
)

// leftovers fails while the lab has any file or cgroup.
func leftovers(dir labDir) error {
	if _, err := os.Lstat(dir.parent()); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is left", dir.parent())
	}
	group, err := dir.findCgroup()
	if len(group) > 0 {
		return fmt.Errorf("the cgroups %v are left", group)
	}
	return err
}

// machineState is what no lab may change, not even while it runs.
func machineState(t *testing.T) string {
	t.Helper()
	links, err := net.Interfaces()
	must(t, err)
	state := fmt.Sprint(links)
	for _, file := range []string{"self/mountinfo", "net/route", "sys/net/ipv4/ip_forward", "sys/kernel/hostname", "sys/vm/overcommit_memory"} {
		data, err := os.ReadFile("/proc/" + file)
		must(t, err)
		state += string(data)
	}
	return state
}

func TestNothingIsLeftBehind(t *testing.T) {
	for name, mishap := range map[string]func(*testing.T, *Lab){
		"running":        func(*testing.T, *Lab) {},
		"keeper killed":  killKeeper,
		"record damaged": func(t *testing.T, l *Lab) { must(t, os.WriteFile(l.dir.record(), []byte("{"), 0o600)) },
		"files moved":    func(t *testing.T, l *Lab) { must(t, os.Rename(l.dir.parent(), l.dir.parent()+".old")) },
		"host frozen":    freeze,
	} {
		t.Run(name, func(t *testing.T) {
			before := machineState(t)
			h := newHost(t)
			must(t, h.StartDaemon(t.Context(), "daemon"))
			awaitDaemon(t, h, 1)
			must(t, h.InMounts(func() error { return syscall.Mount("tmpfs", "/usr/local", "tmpfs", 0, "") }))
			group, err := h.lab.dir.findCgroup()
			must(t, err)
			pids, err := group.PIDs()
			must(t, err)
			if len(pids) != 4 {
				t.Errorf("the lab has the processes %v, want keeper, init, daemon and pod", pids)
			}
			during := machineState(t)

			mishap(t, h.lab)
			if found, err := Remove("test"); err != nil || !found {
				t.Fatalf("found: %t, %v", found, err)
			}
			must(t, leftovers(h.lab.dir))
			awaitEnd(t, pids...)
			if after := machineState(t); during != before || after != before {
				t.Errorf("the machine changed from\n%s\nto\n%s\nand\n%s", before, during, after)
			}
			if found, err := Remove("test"); err != nil || found {
				t.Errorf("found again: %t, %v", found, err)
			}
		})
	}
}

func freeze(t *testing.T, l *Lab) {
	t.Helper()
	group, err := l.Hosts()[0].cgroup()
	must(t, err)
	for _, dir := range group {
		if strings.HasPrefix(dir, cgroup.Top+"/freezer/") {
			must(t, os.WriteFile(dir+"/freezer.state", []byte("FROZEN"), 0o644))
			return
		}
	}
	must(t, os.WriteFile(group[0]+"/cgroup.freeze", []byte("1"), 0o644))
}

func TestEphemeralLabGoesWithItsOwner(t *testing.T) {
	useTempDir(t)
	owner := exec.CommandContext(t.Context(), "/proc/self/exe", "own-lab", "test")
	owner.Args[0] = "atoll"
	startIdle(t, owner)
	l, err := Open("test")
	must(t, err)
	t.Cleanup(func() { must(t, l.Down()) })
	init, err := addHost(t, l, HostSpec{Name: "one"}).dir.initPID(t.Context())
	must(t, err)
	keeper, err := l.keeperPID(t.Context())
	must(t, err)

	must(t, owner.Process.Kill())
	awaitEnd(t, init, keeper)
	must(t, leftovers(l.dir))
}

func TestLabHoldsNoPipeOfItsMaker(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	// A shell's or make's descriptors are not closed on exec.
	leaked, err := unix.FcntlInt(writer.Fd(), unix.F_DUPFD, 100)
	must(t, err)
	newHost(t)
	must(t, errors.Join(unix.Close(leaked), writer.Close(), reader.SetReadDeadline(time.Now().Add(10*time.Second))))
	if _, err := reader.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the pipe is still open: %v", err)
	}
}

func TestCreateReplacesOnlyADeadLab(t *testing.T) {
	h := newHost(t)
	must(t, h.Stop())
	if _, err := Create(t.Context(), testSpec()); !errors.Is(err, ErrExists) {
		t.Fatalf("got %v", err)
	}
	killKeeper(t, h.lab)
	l, err := Create(t.Context(), testSpec())
	must(t, err)
	if _, err := os.Stat(h.dir.root()); len(l.Hosts()) > 0 || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the old host is left: %v", err)
	}
}

func TestHalfMadeLabIsRemoved(t *testing.T) {
	dir := labsDir(useTempDir(t)).lab("test")
	must(t, os.MkdirAll(string(dir), 0o700))
	must(t, os.WriteFile(dir.file(markerName), nil, 0o600))
	_, err := Open("test")
	wantError(t, err, "half made")
	_, err = Remove("test")
	must(t, err)
	must(t, leftovers(dir))
}

func TestOtherDirectoriesAreLeftAlone(t *testing.T) {
	base := useTempDir(t)
	precious := filepath.Join(base, "home", "precious")
	must(t, os.MkdirAll(precious, 0o755))
	must(t, os.Symlink("home", filepath.Join(base, "link")))
	for name, text := range map[string]string{"home": "left alone", "link": "left alone", "..": "cannot name", "": "cannot name", "a/b": "cannot name"} {
		_, err := Remove(name)
		wantError(t, err, text)
		_, err = Create(t.Context(), Spec{Name: name, Executable: "/proc/self/exe", Ephemeral: true})
		wantError(t, err, text)
	}
	if _, err := os.Stat(precious); err != nil {
		t.Error(err)
	}
	if names, err := List(); err != nil || len(names) > 0 {
		t.Errorf("listed %v, %v", names, err)
	}
}
