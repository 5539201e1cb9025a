package take

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/backuptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestLinksAreFollowedAndOddFilesNamed(t *testing.T) {
	root, library := t.TempDir(), t.TempDir()
	hosttest.Touch(t, root, "manifests/site/.a.yaml.1.tmp", "pki/node/node.key")
	hosttest.Write(t, filepath.Join(library, "a.tar"), "image")
	site := filepath.Join(root, "manifests/site")
	hosttest.Must(t, errors.Join(os.Symlink(library, filepath.Join(root, "images")),
		os.Symlink("..", site+"/up"), os.Symlink("gone", site+"/dangling"), syscall.Mkfifo(site+"/pipe", 0o600)))

	var packed bytes.Buffer
	var warnings string
	tree := treeCopy{archive: backup.NewWriter(&packed, "id", time.Now()), root: root, warn: func(message string) { warnings += message }}
	for _, dir := range backup.Dirs() {
		hosttest.Must(t, tree.add(t.Context(), dir, nil))
	}
	needed := backuptest.Unpack(t, backuptest.Format1).Without("atoll-backup.json")
	for _, file := range needed {
		if file.Typeflag == tar.TypeReg {
			hosttest.Must(t, tree.archive.Bytes(file.Name, file.Content))
		}
	}
	hosttest.Must(t, tree.archive.Finish())

	files := backuptest.Unpack(t, packed.Bytes())
	hosttest.WantText(t, string(files.Get("images/a.tar")), "image")
	hosttest.WantText(t, warnings, "site/up is left out", "site/dangling is left out", "site/pipe is left out")
	if len(files.Without("pki/node/node.key", "manifests/site/.a.yaml.1.tmp")) != len(files) {
		t.Error("the node's key or a file that is being written is in the backup")
	}
}
