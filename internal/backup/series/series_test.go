package series

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/host/hosttest"
)

var (
	must = hosttest.Must
	ours = Of("0123abcd-0000-4000-8000-000000000000", "c1")
)

func onDay(day int) Backup {
	return Backup{Series: ours, Time: time.Date(2025, time.March, day, 0, 0, 0, 0, time.UTC)}
}

func names(days ...int) (list []string) {
	for _, day := range days {
		list = append(list, onDay(day).Name())
	}
	return list
}

// strangers may share a directory with the series.
var strangers = []string{
	"atoll_ffffffff_c1_20250101T000000Z.tar.gz", "atoll_0123abcd_c10_20250101T000000Z.tar.gz",
	"atoll_0123abcd_c1_20250101T000000Z.tar.gz.mine", "notes.txt",
}

func wantFiles(t *testing.T, dir Dir, want ...string) {
	t.Helper()
	got, err := dir.List(t.Context(), "")
	must(t, err)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNames(t *testing.T) {
	local := time.Date(2025, time.March, 1, 2, 3, 4, 0, time.FixedZone("east", 3600))
	if got, want := (Backup{ours, local, true}).Name(), "atoll_0123abcd_c1_20250301T010304Z.tar.gz.age"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	longest := Backup{Of("0123abcd", strings.Repeat("a.", 126)+"a"), local.UTC(), true}
	for _, b := range []Backup{onDay(1), longest} {
		if got, ok := Parse(b.Name()); !ok || got != b {
			t.Errorf("%s is read as %v, %t", b.Name(), got, ok)
		}
	}
	must(t, Dir(t.TempDir()).Put(t.Context(), longest.Name(), strings.NewReader(""), 0))

	name := onDay(1).Name()
	for _, other := range []string{"", "../" + name, name + "\n", "." + name + ".1.tmp", strings.Replace(name, "0301", "0231", 1)} {
		if _, ok := Parse(other); ok {
			t.Errorf("%q passes for a backup", other)
		}
	}
}

func TestNewestIsNeverFromTheFuture(t *testing.T) {
	for today, want := range map[int]Backup{1: {}, 2: onDay(2), 8: onDay(5), 9: onDay(9)} {
		if got := ours.Newest(append(names(5, 9, 2), strangers...), onDay(today).Time); got != want {
			t.Errorf("day %d: got %v, want %v", today, got, want)
		}
	}
}

func TestPrune(t *testing.T) {
	for _, tt := range []struct {
		name         string
		stored, keep int
		have, want   []int
	}{
		{"fewer than are kept", 2, 3, []int{1, 2}, []int{1, 2}},
		{"the oldest go", 4, 2, []int{1, 2, 3, 4}, []int{3, 4}},
		{"one always stays", 2, 0, []int{1, 2}, []int{2}},
		{"the clock is behind", 2, 2, []int{1, 2, 20, 21}, []int{1, 2, 20, 21}},
		{"the clock was ahead", 3, 2, []int{1, 2, 3, 20, 21, 22}, []int{2, 3, 21, 22}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			dir := Dir(t.TempDir())
			hosttest.Touch(t, string(dir), append(names(tt.have...), strangers...)...)
			must(t, onDay(tt.stored).Prune(t.Context(), dir, tt.keep))
			wantFiles(t, dir, append(names(tt.want...), strangers...)...)
		})
	}
}

func TestPruneDeletesNothingWithoutTheNewBackup(t *testing.T) {
	dir := Dir(t.TempDir())
	hosttest.Touch(t, string(dir), names(1, 2, 3)...)
	hosttest.WantError(t, onDay(4).Prune(t.Context(), dir, 1), "is not there")
	wantFiles(t, dir, names(1, 2, 3)...)
}

func TestPutClearsOnlyItsOwnLeftovers(t *testing.T) {
	dir, name, foreign := Dir(t.TempDir()), onDay(2).Name(), "."+strangers[1]+".1.tmp"
	hosttest.Touch(t, string(dir), "."+onDay(1).Name()+".1.tmp", foreign)
	must(t, dir.Put(t.Context(), name, strings.NewReader("keys"), 4))
	wantFiles(t, dir, name, foreign)
	info, err := os.Stat(dir.Path(name))
	must(t, err)
	if info.Mode().Perm() != 0o600 || info.Size() != 4 {
		t.Errorf("the backup has the mode %s and %d bytes", info.Mode(), info.Size())
	}
}

func TestFailedPutStoresNothing(t *testing.T) {
	for _, tt := range []struct {
		name    string
		content io.Reader
		size    int64
		want    string
	}{
		{"notes.txt", strings.NewReader("a"), 1, "no name of a scheduled backup"},
		{onDay(1).Name(), io.MultiReader(strings.NewReader("a"), iotest.ErrReader(errors.New("cut off"))), 2, "cut off"},
		{onDay(1).Name(), strings.NewReader("a"), math.MaxInt64 / 2, "too full"},
	} {
		dir := Dir(t.TempDir())
		hosttest.WantError(t, dir.Put(t.Context(), tt.name, tt.content, tt.size), tt.want)
		wantFiles(t, dir)
	}
}

func TestMakeRoomDeletesNoMoreThanHelps(t *testing.T) {
	hosttest.Isolated(t, func() {
		const dir, each = Dir("/var/lib/full"), 1 << 20
		hosttest.Shell(t, fmt.Sprintf("mkdir %[1]s; mount -t tmpfs -o size=%d none %[1]s", dir, 2*disk.Reserve+6*each))
		for _, name := range append(names(1, 2, 3, 4, 20), strangers[0]) {
			hosttest.Write(t, dir.Path(name), strings.Repeat("x", each))
		}
		hosttest.WantError(t, dir.MakeRoom(t.Context(), onDay(5), 2*each+1), "too full")
		wantFiles(t, dir, append(names(1, 2, 3, 4, 20), strangers[0])...)
		must(t, dir.MakeRoom(t.Context(), onDay(5), each))
		wantFiles(t, dir, append(names(2, 3, 4, 20), strangers[0])...)
		must(t, dir.MakeRoom(t.Context(), onDay(5), 2*each))
		wantFiles(t, dir, append(names(3, 4, 20), strangers[0])...)
	}, "mount")
}

func TestPutThatHangsEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		content, _ := io.Pipe()
		if err := Dir(t.TempDir()).Put(ctx, onDay(1).Name(), content, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		must(t, content.Close())
		synctest.Wait()
	})
}
