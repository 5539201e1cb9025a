package restore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/adopt"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
)

// Its name is fixed, so that the next run replaces what a killed one left.
const partialFile = ".restoring.tmp"

// unpacker writes an archive's entries.
type unpacker struct {
	Options
	summary backup.Summary
	written map[string]bool
}

func (u *unpacker) unpack(e backup.Entry, content io.Reader) error {
	top, name, _ := strings.Cut(e.Name, "/")
	switch {
	case e.Name == backup.EtcdEntry:
		return writeDatastore(u.etcdSnapshot(), content)
	case e.Name == backup.SQLiteEntry:
		return writeDatastore(datastore.RestoredSQLite(u.Paths.DB()), content)
	case name == "", u.written[e.Name]:
		return nil
	case top == backup.ManifestsDir && u.summary.Format == 0 && adopt.IsK0sManifest(name):
		return nil
	}
	// The user may have made the directory a link to another disk. Below it, no link may lead out.
	dir := filepath.Join(u.Paths.Data, top)
	if _, err := os.Stat(dir); err != nil {
		if err := durable.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if top == backup.PKIDir {
		e.Mode = keyMode(e)
	}
	if e.Mode.IsDir() {
		err = makeDir(root, name, e.Mode.Perm())
	} else {
		err = u.writeFile(root, name, e, content)
	}
	if err != nil {
		return fmt.Errorf("restore %s: %w", e.Name, err)
	}
	return nil
}

// keyMode closes what k0s leaves open to a group.
func keyMode(e backup.Entry) fs.FileMode {
	if extension := path.Ext(e.Name); extension == ".key" || extension == ".conf" {
		return e.Mode &^ 0o077
	}
	return e.Mode
}

func writeDatastore(file string, content io.Reader) error {
	if err := durable.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return durable.Copy(file, content, 0o600)
}

// makeDir leaves a directory that exists as it is.
func makeDir(root *os.Root, name string, perm fs.FileMode) error {
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(root, path.Dir(name), 0o755); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o700); err != nil {
		return err
	}
	return errors.Join(root.Chmod(name, perm&0o755|0o700), syncDir(root, path.Dir(name)))
}

func syncDir(root *os.Root, name string) error {
	dir, err := root.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (u *unpacker) writeFile(root *os.Root, name string, e backup.Entry, content io.Reader) error {
	if u.written == nil {
		u.written = map[string]bool{}
	}
	u.written[e.Name] = true
	// What the user placed beforehand is newer than the backup.
	if _, err := root.Lstat(name); err == nil {
		u.Warn(filepath.Join(root.Name(), name) + " exists, and stays in place of the backup's")
		return nil
	}
	dir := path.Dir(name)
	if err := makeDir(root, dir, 0o755); err != nil {
		return err
	}
	partial := path.Join(dir, partialFile)
	if err := root.Remove(partial); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	// A file of the user's among the keys may be there for the API server to read.
	if owner, ok := account.Named(e.Owner); ok && strings.HasPrefix(e.Name, backup.PKIDir+"/") && os.Geteuid() == 0 {
		err = errors.Join(err, file.Chown(int(owner.UID), int(owner.GID)))
	}
	if err := errors.Join(err, file.Chmod(e.Mode.Perm()&0o755|0o600), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, root.Remove(partial))
	}
	if err := root.Rename(partial, name); err != nil {
		return err
	}
	return syncDir(root, dir)
}
