package thrift

import (
	"fmt"
	"os"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"
)

// mapping is an entry of /proc/self/smaps.
type mapping struct {
	start, end uintptr
	// file is the device and the inode.
	file     string
	writable bool
	// changed says that some page is no longer the file's, as after a relocation or with a breakpoint.
	changed bool
}

// unmapExecutable lets go of the pages of code and constants. Most served only the start, which initialises every
// linked program. They stay in the page cache, where the kernel may now take them first, and return when they are used.
func unmapExecutable() {
	smaps, _ := os.ReadFile("/proc/self/smaps")
	for _, m := range unchangedParts(string(smaps), reflect.ValueOf(unmapExecutable).Pointer()) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

// unchangedParts returns those mappings of the file at code that can be read from it again.
func unchangedParts(smaps string, code uintptr) (parts []mapping) {
	all := parseMappings(smaps)
	for _, own := range all {
		if own.start > code || code >= own.end || strings.HasSuffix(own.file, " 0") {
			continue
		}
		for _, m := range all {
			if m.file == own.file && !m.writable && !m.changed {
				parts = append(parts, m)
			}
		}
	}
	return parts
}

func parseMappings(smaps string) (all []mapping) {
	var m mapping
	// A mapping counts as unchanged only once the kernel has said so twice.
	zeros := 0
	for line := range strings.Lines(smaps) {
		switch key, value, _ := strings.Cut(line, " "); {
		case key == "Anonymous:" || key == "Swap:":
			if strings.TrimSpace(value) == "0 kB" {
				zeros++
			}
		case key == "VmFlags:":
			m.changed = zeros != 2
			all = append(all, m)
		case !strings.HasSuffix(key, ":"):
			var permissions, offset, device, inode string
			m, zeros = mapping{}, 0
			_, err := fmt.Sscanf(line, "%x-%x %s %s %s %s", &m.start, &m.end, &permissions, &offset, &device, &inode)
			m.file, m.writable = device+" "+inode, err != nil || strings.Contains(permissions, "w")
		}
	}
	return all
}
