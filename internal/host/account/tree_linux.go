package account

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// OwnTree gives dir and its content to the account, unless dir is the account's already.
// dir comes last, so an interrupted change is taken up again.
func (a Account) OwnTree(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid == a.UID {
		return nil
	}
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		return a.Own(path)
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return a.Own(dir)
}
