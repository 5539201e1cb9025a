package durable

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func wantMode(t *testing.T, path string, want fs.FileMode) fs.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != want {
		t.Errorf("%s has the mode %o, want %o", path, info.Mode().Perm(), want)
	}
	return info
}

func TestUpdateReplacesAFileOnlyForNewContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	var before fs.FileInfo
	for _, step := range []struct {
		content string
		mode    fs.FileMode
		changed bool
	}{{"", 0o666, true}, {"one", 0o644, true}, {"one", 0o600, false}, {"two", 0o640, true}} {
		changed, err := Update(path, []byte(step.content), step.mode)
		must(t, err)
		after := wantMode(t, path, step.mode)
		if text, _ := os.ReadFile(path); string(text) != step.content || changed != step.changed || os.SameFile(before, after) == step.changed {
			t.Errorf("%+v: content %q, changed %t, same file %t", step, text, changed, os.SameFile(before, after))
		}
		before = after
	}
}

func TestFailedCopyLeavesTheOldFileAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	hosttest.Write(t, path, "old")
	hosttest.WantError(t, Copy(path, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(syscall.EIO)), 0o644), path, syscall.EIO.Error())
	entries, _ := os.ReadDir(dir)
	if text, _ := os.ReadFile(path); string(text) != "old" || len(entries) != 1 {
		t.Errorf("content %q, entries %v", text, entries)
	}
}

func TestMkdirAllIgnoresTheUmask(t *testing.T) {
	root := t.TempDir()
	defer syscall.Umask(syscall.Umask(0o077))
	dir := filepath.Join(root, "a", "b", "c")
	for _, mode := range []fs.FileMode{0o751, 0o700} {
		must(t, MkdirAll(dir, mode))
		wantMode(t, dir, mode)
	}
	wantMode(t, filepath.Join(root, "a"), 0o755)
	wantMode(t, filepath.Join(root, "a", "b"), 0o755)

	hosttest.Touch(t, root, "file")
	hosttest.WantError(t, MkdirAll(filepath.Join(root, "file"), 0o755), "not a directory")
}
