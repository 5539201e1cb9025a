package datastore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
)

// A restore stays inside the data directory and knows nothing of the config that will run.

// RestoredSQLite is where a restore leaves the database, in the directory dir.
func RestoredSQLite(dir string) string { return filepath.Join(dir, "state.db") }

// PlaceRestored moves a restored database to where the config has it.
func (k Kine) PlaceRestored() error {
	if k.SQLiteFile() == "" {
		return nil
	}
	if err := k.prepareFile(); err != nil {
		return err
	}
	// SQLite would play another database's log into this one.
	if _, err := os.Stat(k.SQLiteFile()); err != nil {
		for _, suffix := range []string{"-wal", "-shm", "-journal"} {
			if _, err := os.Lstat(k.SQLiteFile() + suffix); err == nil {
				return fmt.Errorf("%s is in the way of the restored datastore; move it away", k.SQLiteFile()+suffix)
			}
		}
	}
	return move(RestoredSQLite(k.Dir), k.SQLiteFile(), k.User)
}

// PlaceRestored moves a restored member's files to where the config has them.
func (e Etcd) PlaceRestored() error {
	member := filepath.Join(e.Dir, "member")
	if wal := e.setting("wal-dir"); wal != "" {
		if err := move(filepath.Join(member, "wal"), wal, e.User); err != nil {
			return err
		}
	}
	return move(member, e.memberDir(), e.User)
}

// move takes a file or a tree to any disk, and goes on where it was killed. Renaming the source commits it.
func move(from, to string, owner account.Account) error {
	here, _ := os.Stat(from)
	there, _ := os.Stat(to)
	if from == to || here != nil && there != nil && os.SameFile(here, there) {
		return nil
	}
	arriving, left := to+".restoring", from+".moved"
	if here != nil {
		// An empty directory may have been made for it.
		if there != nil && (!there.IsDir() || os.Remove(to) != nil) {
			return fmt.Errorf("%s is in the way of the restored datastore; move it away", to)
		}
		if err := errors.Join(os.RemoveAll(arriving), makeParent(to, owner)); err != nil {
			return err
		}
		if err := copyTree(from, arriving, owner); err != nil {
			return err
		}
		if err := rename(from, left); err != nil {
			return err
		}
	} else if _, err := os.Stat(left); err != nil {
		return nil //nolint:nilerr // No move is under way.
	}
	if err := rename(arriving, to); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(to); err != nil {
		return fmt.Errorf("the restored datastore was on its way to another place; rename %s to %s, and start again", left, from)
	}
	return os.RemoveAll(left)
}

func makeParent(path string, owner account.Account) error {
	dir := filepath.Dir(path)
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	return errors.Join(durable.MkdirAll(dir, 0o700), owner.Own(dir))
}

func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(to))
}

func copyTree(from, to string, owner account.Account) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + path[len(from):]
		if entry.IsDir() {
			return errors.Join(durable.MkdirAll(target, 0o700), owner.Own(target))
		}
		source, err := os.Open(path)
		if err != nil {
			return err
		}
		defer source.Close()
		return errors.Join(durable.Copy(target, source, 0o600), owner.Own(target))
	})
}
