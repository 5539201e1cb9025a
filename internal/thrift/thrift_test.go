package thrift

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"
)

const childVariable = "ATOLL_THRIFT_CHILD"

// inChild runs the test again in a process of its own, and reports whether this is that one.
func inChild(t *testing.T, env ...string) bool {
	if os.Getenv(childVariable) != "" {
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(env, childVariable+"=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func gcPercent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); {
		if time.Now().After(deadline) {
			t.Fatal("it never came to this: " + what)
		}
	}
}

func TestAProcessRestsAndWakes(t *testing.T) {
	if !inChild(t) {
		return
	}
	cores, slack := runtime.GOMAXPROCS(0), timerSlack()
	Start(LooseTimers)
	await(t, "one core and loose timers", func() bool {
		time.Sleep(100 * time.Millisecond)
		return runtime.GOMAXPROCS(0) == 1 && timerSlack() == looseSlack
	})
	await(t, "all cores and exact timers", func() bool { return runtime.GOMAXPROCS(0) == cores && timerSlack() == slack })
}

// wantAtRest brings the process to rest, and wants its timers to stay as they were.
func wantAtRest(t *testing.T, rest Rest, percent uint64, cores int) {
	t.Helper()
	slack := timerSlack()
	newGovernor(rest).apply(setting{gcPercent: 10, resting: true})
	if gcPercent() != percent || runtime.GOMAXPROCS(0) != cores || timerSlack() != slack {
		t.Errorf("GOGC is %d, GOMAXPROCS %d and the slack %s", gcPercent(), runtime.GOMAXPROCS(0), timerSlack())
	}
}

func TestTheUsersSettingsStay(t *testing.T) {
	if inChild(t, "GOGC=77", "GOMAXPROCS=3") {
		wantAtRest(t, LooseTimers, 77, 3)
	}
}

func TestExactTimersStayExact(t *testing.T) {
	if inChild(t) {
		wantAtRest(t, OneCore, 10, 1)
	}
}

func TestAnAwakeProcessKeepsItsCores(t *testing.T) {
	if inChild(t) {
		runtime.GOMAXPROCS(2)
		wantAtRest(t, Awake, 10, 2)
	}
}

func TestOnlyUnchangedPartsAreUnmapped(t *testing.T) {
	entry := func(header, anonymous, swap string) string {
		return header + "\nRss: 64 kB\nAnonymous: " + anonymous + " kB\nSwap:    " + swap + " kB\nSwapPss: 0 kB\nVmFlags: rd mr\n"
	}
	smaps := entry("1000-2000 r-xp 00000000 fe:00 7 /usr/local/bin/a b (deleted)", "0", "0") +
		entry("2000-3000 r--p 00001000 fe:00 7 /constants", "0", "0") +
		entry("3000-4000 r--p 00002000 fe:00 7 /relocated", "4", "0") +
		entry("4000-5000 r--p 00003000 fe:00 7 /relocated-and-swapped", "0", "4") +
		entry("5000-6000 rw-p 00004000 fe:00 7 /data", "0", "0") +
		entry("6000-7000 r--s 00000000 fe:00 8 /var/lib/k0s/etcd/member/snap/db", "0", "0") +
		entry("7000-8000 r-xp 00000000 00:00 0", "0", "0") +
		"8000-9000 r--p 00005000 fe:00 7 /no-figures\nVmFlags: rd\n"
	var starts []uintptr
	for _, m := range unchangedParts(smaps, 0x1800) {
		starts = append(starts, m.start)
	}
	if !slices.Equal(starts, []uintptr{0x1000, 0x2000}) {
		t.Errorf("these would be unmapped: %x", starts)
	}
	if parts := unchangedParts(smaps, 0x7800); len(parts) > 0 {
		t.Errorf("code that is in no file gave %v", parts)
	}
}

func TestThisExecutableIsFound(t *testing.T) {
	smaps, err := os.ReadFile("/proc/self/smaps")
	if parts := unchangedParts(string(smaps), reflect.ValueOf(Start).Pointer()); len(parts) < 2 {
		t.Fatalf("its code and constants are %v (%v)", parts, err)
	}
	unmapExecutable()
}

func TestHostMemory(t *testing.T) {
	for name, tt := range map[string]struct {
		files []string
		want  uint64
	}{
		"no limit":            {[]string{"proc/self/cgroup=0::/a", "sys/fs/cgroup/a/memory.max=max"}, 4 << 20},
		"a parent's, on v2":   {[]string{"proc/self/cgroup=0::/a/b", "sys/fs/cgroup/a/b/memory.max=max", "sys/fs/cgroup/a/memory.max=1000"}, 1000},
		"a container's on v1": {[]string{"proc/self/cgroup=3:cpu:/x\n4:memory:/docker/1", "sys/fs/cgroup/memory/memory.limit_in_bytes=2000"}, 2000},
		"above the machine's": {[]string{"proc/self/cgroup=4:memory:/", "sys/fs/cgroup/memory/memory.limit_in_bytes=9223372036854771712"}, 4 << 20},
	} {
		root := t.TempDir()
		for _, file := range append(tt.files, "proc/meminfo=MemTotal:    4096 kB\nMemFree: 1 kB") {
			path, content, _ := strings.Cut(file, "=")
			_ = os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755)
			if err := os.WriteFile(filepath.Join(root, path), []byte(content+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got := hostMemory(root); got != tt.want {
			t.Errorf("%s: %d, want %d", name, got, tt.want)
		}
	}
}
