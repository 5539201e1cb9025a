package payload

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// skipOutsideCI skips a test that cannot run here. Under CI every test must.
func skipOutsideCI(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// unpackBuilt unpacks the real payload.
func unpackBuilt(t testing.TB, binRoot string) Dir {
	t.Helper()
	dir, err := Unpack(binRoot)
	if errors.Is(err, ErrNotBuilt) {
		skipOutsideCI(t, "needs the payload: run make")
	}
	must(t, err)
	return dir
}

// inOwnNamespaces runs the calling test again in new mount and network namespaces, and is true only there.
func inOwnNamespaces(t *testing.T) bool {
	t.Helper()
	const marker = "PAYLOAD_TEST_UNSHARED"
	if os.Getenv(marker) != "" {
		return true
	}
	if os.Geteuid() != 0 {
		skipOutsideCI(t, "needs root")
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1", "CI=true")
	// Go also makes every mount private, so none reaches the machine.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

// tmpfs returns a new, empty file system.
func tmpfs(t *testing.T, flags uintptr, options string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", flags, options))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}
