package volumedir

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

const name = "pvc-0123abcd-0123-4567-89ab-0123456789ab"

func made(t *testing.T, root string) Volume {
	t.Helper()
	v, err := In(root, name)
	hosttest.Must(t, err)
	hosttest.Must(t, v.Make("default/rows"))
	hosttest.Touch(t, v.Data(), "sub/file")
	return v
}

func wantThere(t *testing.T, path string, want bool) {
	t.Helper()
	if _, err := os.Lstat(path); (err == nil) != want {
		t.Errorf("whether %s is there should be %t: %v", path, want, err)
	}
}

func TestOnlyAVolumesOwnPathIsTaken(t *testing.T) {
	for _, c := range [][2]string{
		{"/etc", name}, {"/srv/" + name, name}, {"srv/" + name + "/data", name}, {"/srv/x" + name + "/data", name},
		{"/srv/a/../" + name + "/data", name}, {"/var/lib/data", "lib"}, {"/srv/" + name + "/data", "pvc-" + name[5:] + "0"}, {"", ""},
	} {
		if v, err := At(c[0], c[1]); err == nil {
			t.Errorf("%q was taken for the volume %q at %s", c[0], c[1], v)
		}
	}
}

func TestMakingAgainKeepsTheDataAndItsMode(t *testing.T) {
	v := made(t, t.TempDir())
	hosttest.Must(t, os.Chmod(v.Data(), 0o750))
	hosttest.Must(t, v.Make("default/rows"))
	wantThere(t, v.Data()+"/sub/file", true)
	if info, err := os.Stat(v.Data()); err != nil || info.Mode().Perm() != 0o750 {
		t.Errorf("the mode is now %v (%v)", info.Mode(), err)
	}
}

func TestDeletionFollowsNoLink(t *testing.T) {
	elsewhere, root := made(t, t.TempDir()), t.TempDir()
	v := made(t, root)
	hosttest.Must(t, os.Symlink(elsewhere.Data(), v.Data()+"/link"))
	hosttest.Must(t, v.Delete(t.Context()))
	wantThere(t, string(v), false)
	hosttest.Must(t, v.Delete(t.Context()))

	hosttest.Must(t, os.Symlink(string(elsewhere), string(v)))
	hosttest.WantError(t, v.Delete(t.Context()), "is a link")
	hosttest.WantError(t, v.Make("default/rows"), "is a link")
	wantThere(t, elsewhere.Data()+"/sub/file", true)
}

func TestDeletionNeedsTheMark(t *testing.T) {
	v := made(t, t.TempDir())
	hosttest.Must(t, os.Remove(v.mark()))
	hosttest.WantError(t, v.Delete(t.Context()), "may not be atoll's")
	wantThere(t, v.Data()+"/sub/file", true)
}

func TestADeletionThatWasCutOffGoesOn(t *testing.T) {
	v := made(t, t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	hosttest.WantError(t, v.Delete(ctx), "canceled")
	wantThere(t, v.mark(), true)
	hosttest.Must(t, os.RemoveAll(v.Data()))
	hosttest.Must(t, os.Remove(v.mark()))
	hosttest.Must(t, v.Delete(t.Context()))
	wantThere(t, string(v), false)
}

func TestMountsStopADeletionBeforeItBegins(t *testing.T) {
	hosttest.Isolated(t, func() {
		hosttest.Touch(t, "/var/lib", "volumes/", "pod/", "disk/kept")
		v := made(t, "/var/lib/volumes")
		for _, c := range []struct{ from, onto, says string }{
			{v.Data(), "/var/lib/pod", "still in use at /var/lib/pod"},
			{v.Data() + "/sub", "/var/lib/pod", "still in use"},
			{"/var/lib/disk", v.Data() + "/sub", "something is mounted there"},
			{"/var/lib/disk", v.Data(), "something is mounted there"},
		} {
			hosttest.Touch(t, v.Data(), "beside")
			hosttest.Shell(t, "mount --bind "+c.from+" "+c.onto)
			hosttest.WantError(t, v.Delete(t.Context()), c.says)
			hosttest.Shell(t, "umount "+c.onto)
			for _, path := range []string{"/var/lib/disk/kept", v.Data() + "/sub/file", v.Data() + "/beside"} {
				wantThere(t, path, true)
			}
		}
		hosttest.Must(t, v.Delete(t.Context()))
	}, "mount")
}

func TestOtherUsersCannotLookIn(t *testing.T) {
	hosttest.Isolated(t, func() {
		hosttest.Shell(t, "mkdir -m 1777 /var/lib/open; mkdir /var/lib/pod")
		v := made(t, "/var/lib/open")
		const asUser = "setpriv --reuid 1000 --regid 1000 --clear-groups "
		hosttest.Shell(t, "mount --bind "+v.Data()+" /var/lib/pod; "+asUser+"touch /var/lib/pod/written; umount /var/lib/pod")
		hosttest.WantText(t, hosttest.Shell(t, "! "+asUser+"cat "+v.Data()+"/written"), "Permission denied")

		hosttest.Must(t, v.Delete(t.Context()))
		hosttest.Shell(t, asUser+"mkdir "+string(v))
		hosttest.WantError(t, v.Make("default/rows"), "another user's")
	}, "mount", "setpriv")
}

func TestARootMustOutlastAReset(t *testing.T) {
	hosttest.Isolated(t, func() {
		paths, err := layout.New("", "/var/lib/kubelet", "")
		hosttest.Must(t, err)
		hosttest.Touch(t, paths.Data, "images/")
		hosttest.Must(t, os.Symlink(paths.Images(), "/var/lib/link"))
		for _, root := range []string{paths.ContainerdRoot(), "/var/lib/kubelet/pods/a", "/var/lib/link/a"} {
			hosttest.WantError(t, Roots{paths}.Prepare(root), "which a reset deletes")
		}
		hosttest.Must(t, Roots{paths}.Prepare(filepath.Join(paths.Data, "kubelet-volumes")))
	})
}

// On most hosts, /var/run is such a link.
func TestARootMustOutlastAReboot(t *testing.T) {
	hosttest.Isolated(t, func() {
		hosttest.Must(t, os.Symlink("/run", "/var/lib/link"))
		roots := Roots{layout.Paths{Data: "/var/lib/data"}}
		hosttest.WantError(t, roots.Prepare("/var/lib/link/volumes"), `leads to "/run/volumes"`, "does not outlast a reboot")
		wantThere(t, "/run/volumes", false)
	})
}
