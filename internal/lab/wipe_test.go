package lab_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/wipe"
	"atoll.dev/atoll/internal/lab/labtest"
	"atoll.dev/atoll/internal/lab/nsthread"
)

// newTree returns a directory to wipe, and one beside it whose file must survive the test.
func newTree(t *testing.T) (doomed, outside string) {
	t.Helper()
	doomed, outside = t.TempDir(), t.TempDir()
	labtest.Must(t, os.MkdirAll(filepath.Join(doomed, "a/b"), 0o755))
	for _, file := range []string{doomed + "/a/file", doomed + "/marker", outside + "/precious"} {
		labtest.Must(t, os.WriteFile(file, nil, 0o600))
	}
	t.Cleanup(func() {
		if _, err := os.Stat(outside + "/precious"); err != nil {
			t.Error(err)
		}
	})
	return doomed, outside
}

func TestWipeFollowsNoLink(t *testing.T) {
	doomed, outside := newTree(t)
	labtest.Must(t, os.Symlink(outside, doomed+"/a/link"))
	if wipe.Contents(t.Context(), doomed+"/a/link") == nil {
		t.Error("a link was taken for a directory")
	}
	labtest.Must(t, wipe.Contents(t.Context(), doomed, "marker"))
	if left, err := os.ReadDir(doomed); err != nil || len(left) != 1 || left[0].Name() != "marker" {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestWipeEntersNoMount(t *testing.T) {
	labtest.NeedRoot(t)
	for target, source := range map[string]string{"": "", "/a/b": "", "/a/file": "/precious"} {
		doomed, outside := newTree(t)
		var wipeErr error
		labtest.Must(t, nsthread.Do(func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return err
			}
			if err := unix.Mount(outside+source, doomed+target, "", unix.MS_BIND, ""); err != nil {
				return err
			}
			wipeErr = wipe.Contents(t.Context(), doomed)
			return nil
		}))
		if wipeErr == nil || !strings.Contains(wipeErr.Error(), doomed+target+": something is mounted") {
			t.Errorf("with a mount on %q: %v", target, wipeErr)
		}
	}
}
