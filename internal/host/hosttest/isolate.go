package hosttest

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// cgroupsVariable lists the cgroups made for the throwaway host, and tells it that it is one.
	cgroupsVariable = "ATOLL_HOSTTEST_CGROUPS"
	cgroupRoot      = "/sys/fs/cgroup"
)

// Isolated runs body as the first process of new mount, network, PID and UTS
// namespaces. There /etc, /run, /var/lib and /var/log are empty, and
// /sys/fs/cgroup holds only new, empty cgroups: "unified" and, on a cgroup v1
// machine, "freezer". The test binary is run again for this, so call Isolated
// first in a test or subtest. The test needs root and the named programs.
func Isolated(t *testing.T, body func(), programs ...string) {
	t.Helper()
	if cgroups, inside := os.LookupEnv(cgroupsVariable); inside && os.Getpid() == 1 {
		furnish(t, filepath.SplitList(cgroups))
		body()
		return
	}
	if os.Geteuid() != 0 {
		Unavailable(t, "this test needs root")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Unavailable(t, "this test needs the program "+program)
		}
	}
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=3m", "-test.run="+strings.Join(levels, "/"))
	cmd.Env = append(os.Environ(), cgroupsVariable+"="+strings.Join(newCgroups(t), ":"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS}
	out, err := cmd.CombinedOutput()
	switch {
	case err == nil && strings.Contains(string(out), "--- SKIP: "+t.Name()+" "):
		t.Skipf("%s", out)
	case err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		t.Fatalf("in the throwaway host: %v\n%s", err, out)
	}
}

func furnish(t *testing.T, cgroups []string) {
	Must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	Must(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	for _, dir := range []string{"/etc", "/run", "/var/lib", "/var/log"} {
		Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	// The machine's hierarchies must still be in reach while ours are bound, so they are gathered aside.
	const staging = "/run/cgroup"
	Touch(t, staging, "/")
	Must(t, unix.Mount("tmpfs", staging, "tmpfs", 0, "mode=755"))
	for _, entry := range cgroups {
		name, dir, _ := strings.Cut(entry, "=")
		Touch(t, staging, name+"/")
		Must(t, unix.Mount(dir, filepath.Join(staging, name), "", unix.MS_BIND, ""))
	}
	Must(t, unix.Mount(staging, cgroupRoot, "", unix.MS_MOVE, ""))
	Must(t, os.Remove(staging))
}

// newCgroups makes children of this process's own cgroups, and returns them as NAME=DIRECTORY.
func newCgroups(t *testing.T) (made []string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	Must(t, err)
	for line := range strings.Lines(string(own)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		name, path, _ := strings.Cut(line, ":")
		if name == "" {
			name = "unified"
		} else if name != "freezer" {
			continue
		}
		hierarchy := filepath.Join(cgroupRoot, name)
		if mounted, _ := mountinfo.Mounted(hierarchy); !mounted {
			hierarchy = cgroupRoot
		}
		parent := filepath.Join(hierarchy, path)
		if _, err := os.Stat(filepath.Join(parent, "cgroup.procs")); err != nil {
			continue
		}
		dir, err := os.MkdirTemp(parent, "atoll-test-")
		Must(t, err)
		t.Cleanup(func() { removeCgroup(t, dir) })
		made = append(made, name+"="+dir)
	}
	return made
}

func removeCgroup(t *testing.T, root string) {
	var dirs []string
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	Must(t, err)
}
