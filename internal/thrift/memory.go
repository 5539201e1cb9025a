package thrift

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// hostMemory returns the bytes that this process shares with the rest of the node: the machine's, or a cgroup's limit.
func hostMemory(root string) uint64 {
	least := uint64(math.MaxUint64)
	consider := func(text string, unit uint64) {
		if n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64); err == nil {
			least = min(least, n*unit)
		}
	}
	read := func(path ...string) string {
		data, _ := os.ReadFile(filepath.Join(root, filepath.Join(path...)))
		return string(data)
	}
	if fields := strings.Fields(read("proc/meminfo")); len(fields) > 1 && fields[0] == "MemTotal:" {
		consider(fields[1], 1024)
	}
	for line := range strings.Lines(read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || !filepath.IsAbs(fields[2]) {
			continue
		}
		for dir, more := filepath.Clean(fields[2]), true; more; dir, more = filepath.Dir(dir), dir != "/" {
			switch fields[1] {
			case "":
				consider(read("sys/fs/cgroup", dir, "memory.max"), 1)
			case "memory":
				consider(read("sys/fs/cgroup/memory", dir, "memory.limit_in_bytes"), 1)
			}
		}
	}
	return least
}
