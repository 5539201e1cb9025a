package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

const cpuPeriod = 100_000

// Limit holds the group and all below it to some cores and bytes of memory, with no swap.
func (g Group) Limit(cores int, bytes int64) error {
	memory, quota := strconv.FormatInt(bytes, 10), strconv.Itoa(cores*cpuPeriod)
	// It exists only where swap is accounted for.
	_ = g.set(setting{"memory.swap.max", "0"}, setting{"memory.swappiness", "0"})
	return errors.Join(
		g.set(setting{"memory.max", memory}, setting{"memory.limit_in_bytes", memory}),
		g.set(setting{"cpu.max", fmt.Sprint(quota, " ", cpuPeriod)}, setting{"cpu.cfs_quota_us", quota}))
}

type setting struct{ file, value string }

func (g Group) set(v2, v1 setting) error {
	for _, dir := range g {
		for _, s := range []setting{v2, v1} {
			if _, err := os.Stat(filepath.Join(dir, s.file)); err == nil {
				return os.WriteFile(filepath.Join(dir, s.file), []byte(s.value), 0)
			}
		}
	}
	return fmt.Errorf("the cgroup has neither %s nor %s", v2.file, v1.file)
}
