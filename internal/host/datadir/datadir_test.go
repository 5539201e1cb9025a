package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

func tempPaths(t *testing.T) layout.Paths {
	dir := t.TempDir()
	return layout.Paths{Data: dir + "/data", Run: dir + "/run", StatusSocket: dir + "/s"}
}

func claim(t *testing.T, p layout.Paths) *Lock {
	t.Helper()
	lock, err := Claim(p)
	hosttest.Must(t, err)
	t.Cleanup(lock.Release)
	return lock
}

func TestClaimMarksANewDirectory(t *testing.T) {
	p := tempPaths(t)
	claim(t, p)
	for _, dir := range []string{p.Data, p.Run} {
		if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o755 {
			t.Errorf("%s: %v, %v", dir, info, err)
		}
	}
	if claimed, err := Inspect(p); !claimed || err != nil {
		t.Errorf("Inspect = %v, %v", claimed, err)
	}
	if owner, err := RunOwner(p); owner != p.Data || err != nil {
		t.Errorf("RunOwner = %q, %v", owner, err)
	}
}

func TestClaimAllowsWhatUsersPlaceBeforehand(t *testing.T) {
	p := tempPaths(t)
	hosttest.Touch(t, p.Data, "images/a.tar", "manifests/x/a.yaml", "etcd/lost+found/#12", "containerd/", "lost+found/",
		"notes.txt", "pki/ca.crt", "pki/ca.key", "pki/front-proxy-ca.crt", "pki/sa.pub", "pki/etcd/ca.key")
	if claimed, err := Inspect(p); claimed || err != nil {
		t.Fatalf("Inspect = %v, %v", claimed, err)
	}
	claim(t, p)
}

func TestForeignStateIsRefusedAndUntouched(t *testing.T) {
	for _, file := range []string{"etcd/member/snap/db", "db/state.db", "pki/admin.conf", "pki/etcd/peer.crt", "pki/ca.d/x", "bin/etcd", "kubelet.conf"} {
		p := tempPaths(t)
		hosttest.Touch(t, p.Data, file)
		hosttest.Must(t, os.Chmod(p.Data, 0o700))
		_, err := Claim(p)
		hosttest.WantError(t, err, file, "backup and its restore", "--data-dir")
		if _, err := Hold(p); !errors.Is(err, ErrForeign) {
			t.Errorf("%s: Hold = %v", file, err)
		}
		entries, err := os.ReadDir(p.Data)
		info, statErr := os.Stat(p.Data)
		if err != nil || statErr != nil || len(entries) != 1 || info.Mode().Perm() != 0o700 {
			t.Errorf("%s: the directory changed: %v, %v", file, entries, info)
		}
	}
}

func TestForeignStateIsFoundBehindALink(t *testing.T) {
	p, disk := tempPaths(t), t.TempDir()
	hosttest.Touch(t, p.Data, "images/")
	hosttest.Must(t, os.Symlink(disk, p.Etcd()))
	_, err := Inspect(p)
	hosttest.Must(t, err)
	hosttest.Touch(t, disk, "member/wal/0.wal")
	if _, err := Inspect(p); !errors.Is(err, ErrForeign) {
		t.Errorf("Inspect = %v", err)
	}
}

func TestFormatFile(t *testing.T) {
	for _, c := range []struct{ before, after, problem string }{
		{"", "1\n", ""},
		{"\x00\x00", "1\n", ""},
		{"1\n", "1\n", ""},
		{"2\n", "2\n", "newer atoll"},
		{"0", "0", "atoll-format is damaged"},
		{"junk", "junk", "atoll-format is damaged"},
	} {
		p := tempPaths(t)
		hosttest.Touch(t, p.Data, "etcd/member/snap/db")
		hosttest.Write(t, p.FormatFile(), c.before)
		if c.problem == "" {
			claim(t, p)
		} else {
			_, err := Claim(p)
			hosttest.WantError(t, err, c.problem)
		}
		if got, err := os.ReadFile(p.FormatFile()); string(got) != c.after {
			t.Errorf("%q became %q (%v), want %q", c.before, got, err, c.after)
		}
	}
}

func TestUnfitLocationsAreRefused(t *testing.T) {
	p, dir := tempPaths(t), t.TempDir()
	hosttest.Must(t, os.Symlink("/usr", dir+"/link"))
	hosttest.Touch(t, dir, "file")
	for _, p.Data = range []string{"/", "/var/lib/", "/proc/x", dir + "/link", dir + "/file", p.Run + "/data", "data", ""} {
		_, err := Inspect(p)
		hosttest.WantError(t, err, "--data-dir")
	}
}

func TestSecondDaemonIsRefused(t *testing.T) {
	p := tempPaths(t)
	first := claim(t, p)
	sameData, sameHost := tempPaths(t), tempPaths(t)
	sameData.Data, sameHost.Run = p.Data, p.Run
	for _, second := range []layout.Paths{p, sameData, sameHost} {
		_, err := Claim(second)
		hosttest.WantError(t, err, fmt.Sprintf("process %d holds", os.Getpid()))
		if _, err := Hold(second); !errors.Is(err, ErrInUse) {
			t.Errorf("Hold = %v", err)
		}
	}
	if _, err := os.Stat(sameHost.Data); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the refused daemon left a data directory: %v", err)
	}
	first.Release()
	claim(t, sameData)
}

func TestChildrenDoNotInheritTheLock(t *testing.T) {
	p := tempPaths(t)
	claim(t, p)
	open, err := exec.CommandContext(t.Context(), "ls", "-l", "/proc/self/fd/").Output()
	if err != nil || strings.Contains(string(open), filepath.Dir(p.Data)) {
		t.Errorf("the child's open files: %s, %v", open, err)
	}
}

func TestRunningK0sIsRefused(t *testing.T) {
	p := tempPaths(t)
	status, err := net.Listen("unix", p.StatusSocket)
	hosttest.Must(t, err)
	_, err = Claim(p)
	hosttest.WantError(t, err, "answers on "+p.StatusSocket)
	hosttest.Must(t, status.Close())
	claim(t, p)
}

func TestHoldKeepsADaemonOutAndMakesNoDataDirectory(t *testing.T) {
	p := tempPaths(t)
	lock, err := Hold(p)
	hosttest.Must(t, err)
	defer lock.Release()
	if _, err := Claim(p); !errors.Is(err, ErrInUse) {
		t.Errorf("Claim = %v", err)
	}
	if _, err := os.Stat(p.Data); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("data directory: %v", err)
	}
}
