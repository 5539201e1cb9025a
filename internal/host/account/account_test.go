package account

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func TestLookups(t *testing.T) {
	if root, ok := Named("root"); !ok || root.Unprivileged() {
		t.Errorf("root is %+v, %t", root, ok)
	}
	if a, ok := Named("no-such-user"); ok {
		t.Errorf("found %+v", a)
	}
	if a, free := Nameless(0); free {
		t.Errorf("root's ID was handed out as %+v", a)
	}
	if a, free := Nameless(60999); !free || a.UID != 60999 || a.GID != 60999 {
		t.Errorf("a free ID gave %+v, %t", a, free)
	}
}

func TestReachableMindsEveryParentOnBothSidesOfALink(t *testing.T) {
	root := t.TempDir()
	in := func(name string) string { return filepath.Join(root, name) }
	hosttest.Touch(t, root, "open/", "closed/inner/")
	for _, dir := range []string{"..", ".", "open", "closed/inner"} {
		must(t, os.Chmod(in(dir), 0o711))
	}
	must(t, os.Chmod(in("closed"), 0o770))
	must(t, os.Symlink(in("closed/inner"), in("open/in")))
	must(t, os.Symlink(in("open"), in("closed/out")))
	if !Reachable(filepath.Dir(filepath.Dir(root))) {
		hosttest.Unavailable(t, "this test needs a temporary directory that all users may enter")
	}
	for dir, want := range map[string]bool{"open": true, "closed/inner": false, "open/in": false, "closed/out": false, "absent": false} {
		if Reachable(in(dir)) != want {
			t.Errorf("%s: want %t", dir, want)
		}
	}
}

func TestOwnTreeFollowsNoLinkOutOfTheTree(t *testing.T) {
	if os.Geteuid() != 0 {
		hosttest.Unavailable(t, "this test needs root")
	}
	root := t.TempDir()
	in := func(name string) string { return filepath.Join(root, name) }
	hosttest.Touch(t, root, "disk/member/db", "outside/file")
	must(t, os.Symlink(in("disk"), in("etcd")))
	must(t, os.Symlink(in("outside"), in("disk/link")))
	for _, a := range []Account{{UID: 60999, GID: 60999}, {}} {
		must(t, a.OwnTree(in("etcd")))
		for name, want := range map[string]uint32{"disk": a.UID, "disk/member/db": a.UID, "outside": 0, "outside/file": 0} {
			var stat syscall.Stat_t
			if must(t, syscall.Stat(in(name), &stat)); stat.Uid != want {
				t.Errorf("%s belongs to %d, want %d", name, stat.Uid, want)
			}
		}
	}
}
