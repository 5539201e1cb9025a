package disk

import (
	"fmt"
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func mount(t *testing.T, name, kind string, size int64) string {
	hosttest.Touch(t, "/var/lib", name+"/")
	must(t, unix.Mount("none", "/var/lib/"+name, kind, 0, fmt.Sprint("size=", size)))
	return "/var/lib/" + name
}

func TestCheckNamesTheFullDisk(t *testing.T) {
	hosttest.Isolated(t, func() {
		tight, sizeless := mount(t, "tight", "tmpfs", Reserve), mount(t, "sizeless", "ramfs", 0)
		paths := []string{"/var/lib/missing", sizeless, tight}
		must(t, Check(paths...))
		hosttest.Write(t, tight+"/file", "x")
		hosttest.WantError(t, Check(paths...), tight+" is full", "63 MiB left")
		if free, err := Free(sizeless); err != nil || free != math.MaxInt64 {
			t.Errorf("a file system without a size has %d bytes free: %v", free, err)
		}
	})
}

func TestCheckRoomLeavesTwiceTheReserve(t *testing.T) {
	hosttest.Isolated(t, func() {
		dir := mount(t, "disk", "tmpfs", 2*Reserve+1<<20)
		must(t, CheckRoom(dir, 1<<20))
		hosttest.WantError(t, CheckRoom(dir, 1<<20+1), dir, "free 1 MiB")
		hosttest.WantError(t, CheckRoom(dir, 10<<20+1), "free 10 MiB")
		hosttest.WantError(t, CheckRoom(dir+"/missing", 0), "no such file")
		must(t, CheckRoom(mount(t, "sizeless", "ramfs", 0), 1<<40))
	})
}

func TestCheckEvictionKeepsADiskAboveTheLimit(t *testing.T) {
	hosttest.Isolated(t, func() {
		dir := mount(t, "disk", "tmpfs", 20<<20)
		must(t, CheckEviction(dir, 17<<20))
		hosttest.WantError(t, CheckEviction(dir, 18<<20+1), "pods are evicted", "free 2 MiB")
		hosttest.Write(t, dir+"/file", string(make([]byte, 18<<20)))
		must(t, CheckEviction(dir, 1<<20))
	})
}

func TestSame(t *testing.T) {
	hosttest.Isolated(t, func() {
		other := mount(t, "other", "tmpfs", 1<<20)
		hosttest.Touch(t, "/var/lib", "plain/")
		must(t, unix.Symlink("/var/lib/plain", other+"/link"))
		for path, want := range map[string]bool{"/var/lib/plain": true, other + "/link": true, other: false, "/var/lib/missing": false} {
			if got := Same("/var/lib", path); got != want {
				t.Errorf("%s: got %t", path, got)
			}
		}
	})
}
