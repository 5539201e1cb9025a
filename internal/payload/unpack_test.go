package payload

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/payload/archive"
)

var small = archive.Contents{"programs/runc": []byte("runc"), "cni/bridge": []byte("bridge"), "pause": []byte("pause")}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assetsOf(t *testing.T, contents archive.Contents) fstest.MapFS {
	t.Helper()
	packed, err := contents.Pack()
	must(t, err)
	return fstest.MapFS{"assets/programs": {Data: packed}}
}

// unpackChecked unpacks contents and checks every file.
func unpackChecked(t *testing.T, contents archive.Contents, binRoot string) Dir {
	t.Helper()
	dir, err := unpack(assetsOf(t, contents), binRoot)
	must(t, err)
	for name, want := range contents {
		path := filepath.Join(string(dir), name)
		got, err := os.ReadFile(path)
		must(t, err)
		if perm := stat(t, path).Mode().Perm(); !bytes.Equal(got, want) || perm != mode {
			t.Errorf("%s: got %q with mode %v, want %q", name, got, perm, want)
		}
	}
	return dir
}

func stat(t *testing.T, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	return info
}

func wantOnly(t *testing.T, binRoot string, want ...Dir) {
	t.Helper()
	entries, err := os.ReadDir(binRoot)
	must(t, err)
	var got []Dir
	for _, entry := range entries {
		got = append(got, Dir(filepath.Join(binRoot, entry.Name())))
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUnpackWithoutPayload(t *testing.T) {
	if _, err := unpack(fstest.MapFS{}, t.TempDir()); !errors.Is(err, ErrNotBuilt) {
		t.Errorf("got %v, want ErrNotBuilt", err)
	}
}

func TestUnpackIgnoresUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	dir := unpackChecked(t, small, filepath.Join(t.TempDir(), "bin"))
	for _, path := range []string{filepath.Dir(string(dir)), string(dir), dir.Programs()} {
		if perm := stat(t, path).Mode().Perm(); perm != mode {
			t.Errorf("%s has mode %v", path, perm)
		}
	}
}

func TestUnpackRepairsOnlyWhatIsDamaged(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"missing":           os.Remove,
		"missing directory": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"empty":             func(path string) error { return os.Truncate(path, 0) },
		"truncated":         func(path string) error { return os.Truncate(path, 2) },
		"not executable":    func(path string) error { return os.Chmod(path, 0o644) },
	} {
		t.Run(name, func(t *testing.T) {
			binRoot := t.TempDir()
			dir := unpackChecked(t, small, binRoot)
			runc, pause := stat(t, dir.Runc()), stat(t, dir.Pause())
			// Held open, the old file keeps its inode number, as a running program does.
			held, err := os.Open(dir.Runc())
			must(t, err)
			defer held.Close()
			must(t, damage(dir.Runc()))

			unpackChecked(t, small, binRoot)
			if os.SameFile(runc, stat(t, dir.Runc())) {
				t.Error("the damaged file was written in place")
			}
			if !os.SameFile(pause, stat(t, dir.Pause())) {
				t.Error("a whole file was replaced")
			}
			wantOnly(t, binRoot, dir)
		})
	}
}

func TestUnpackClearsLeftoversAndKeepsOlderVersions(t *testing.T) {
	binRoot := t.TempDir()
	older := unpackChecked(t, archive.Contents{"pause": []byte("older")}, binRoot)
	for range 2 { // once with work to do, once without
		must(t, os.MkdirAll(filepath.Join(binRoot, stagingName, "half"), 0o755))
		dir := unpackChecked(t, small, binRoot)
		wantOnly(t, binRoot, older, dir)
		if _, err := os.Stat(filepath.Join(string(dir), "half")); err == nil {
			t.Error("a leftover was taken into the payload")
		}
	}
}

func TestUnpackConcurrently(t *testing.T) {
	binRoot, from := t.TempDir(), assetsOf(t, small)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if _, err := unpack(from, binRoot); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	wantOnly(t, binRoot, unpackChecked(t, small, binRoot))
}

func TestUnpackKeepsNothingOfADamagedArchive(t *testing.T) {
	binRoot, from := t.TempDir(), assetsOf(t, small)
	packed := from["assets/programs"].Data
	packed[len(packed)-1]++
	if _, err := unpack(from, binRoot); err == nil {
		t.Error("a wrong checksum passed")
	}
	wantOnly(t, binRoot)
}

func TestUnpackOnUnfitFileSystems(t *testing.T) {
	if !inOwnNamespaces(t) {
		return
	}
	large := archive.Contents{"pause": make([]byte, 1<<20)}
	_, err := rand.Read(large["pause"])
	must(t, err)
	for want, binRoot := range map[string]string{
		"is mounted noexec": tmpfs(t, unix.MS_NOEXEC, ""),
		"is full":           tmpfs(t, 0, "size=64k"),
	} {
		_, err := unpack(assetsOf(t, large), binRoot)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), binRoot) {
			t.Errorf("got %v, want an error that says %s %s", err, binRoot, want)
		}
		wantOnly(t, binRoot)
	}
}

func TestUnpackWritesNothingWhenWhole(t *testing.T) {
	if !inOwnNamespaces(t) {
		return
	}
	binRoot := tmpfs(t, 0, "")
	first := unpackChecked(t, small, binRoot)
	must(t, unix.Mount("", binRoot, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	wantOnly(t, binRoot, first)
	if again := unpackChecked(t, small, binRoot); again != first {
		t.Errorf("got %s, then %s", first, again)
	}
}

func BenchmarkUnpack(b *testing.B) {
	for b.Loop() {
		unpackBuilt(b, b.TempDir())
	}
}

func BenchmarkUnpackWhenWhole(b *testing.B) {
	binRoot := b.TempDir()
	unpackBuilt(b, binRoot)
	for b.Loop() {
		unpackBuilt(b, binRoot)
	}
}
