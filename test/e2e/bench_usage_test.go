package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/test/figures"
)

const mebibyte = 1 << 20

// usage is what processes hold now, and have spent since they started.
type usage struct {
	// pss is in MiB, and anonymous is the part of it that the kernel cannot drop.
	pss, anonymous float64
	// cpu includes that of children which have ended.
	cpu     time.Duration
	written float64
	// pids is the sum of their IDs, which changes when one is replaced.
	pids int
}

func (u usage) plus(other usage) usage {
	return usage{u.pss + other.pss, u.anonymous + other.anonymous, u.cpu + other.cpu, u.written + other.written, u.pids + other.pids}
}

// usages sums a host's processes by program. It leaves out the pods, the host's process 1 and the baseline's starter.
func (h host) usages(t testing.TB) map[string]usage {
	t.Helper()
	processes, err := h.Processes()
	must(t, err)
	pods, byProgram := workload(t, h), map[string]usage{}
	for _, p := range processes {
		if _, inPod := pods[p.PID]; !inPod && !isScaffolding(p) {
			name := filepath.Base(p.Args[0])
			byProgram[name] = byProgram[name].plus(usageOf(p.PID))
		}
	}
	return byProgram
}

func isScaffolding(p lab.Process) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
	_, ids, _ := strings.Cut(string(status), "NSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	return strings.HasSuffix(ids, "\t1") || len(p.Args) == 3 && p.Args[1] == "run"
}

func summed(usages map[string]usage) (sum usage) {
	for _, u := range usages {
		sum = sum.plus(u)
	}
	return sum
}

// addCPU records what each program has spent between two looks, divided by per.
func addCPU(table *figures.Table, subject, unit string, per time.Duration, before, after map[string]usage) {
	for _, program := range slices.Sorted(maps.Keys(after)) {
		spent := after[program].cpu - before[program].cpu
		table.Add(figures.Figure{Name: program, Unit: unit}, subject, float64(spent)/float64(per))
	}
}

// usageOf is zero for a process that has just ended.
func usageOf(pid int) (u usage) {
	dir := fmt.Sprintf("/proc/%d/", pid)
	u.pids = pid
	u.pss, u.anonymous = counter(dir+"smaps_rollup", "Pss:")/1024, counter(dir+"smaps_rollup", "Pss_Anon:")/1024
	u.written = counter(dir+"io", "write_bytes:")
	stat, _ := os.ReadFile(dir + "stat")
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 14 {
		for _, field := range fields[11:15] {
			ticks, _ := strconv.Atoi(field)
			u.cpu += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return u
}

// counter reads the number after a key in one of the kernel's files.
func counter(file, key string) float64 {
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			value, _ := strconv.ParseFloat(fields[1], 64)
			return value
		}
	}
	return 0
}
