// Package durable writes files so that a power cut leaves either the old content or the new.
package durable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// WriteFile replaces path with data. A file that already has this content is
// left in place, which spares flash storage and the programs that watch it.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	_, err := Update(path, data, perm)
	return err
}

// Update is WriteFile that also reports whether the content changed.
func Update(path string, data []byte, perm fs.FileMode) (changed bool, err error) {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		// Even an equal mode would be a write, of the time of change.
		if info, err := os.Stat(path); err == nil && info.Mode() == perm {
			return false, nil
		}
		return false, os.Chmod(path, perm)
	}
	return true, Copy(path, bytes.NewReader(data), perm)
}

// Copy replaces path with all that r yields.
func Copy(path string, r io.Reader, perm fs.FileMode) (err error) {
	dir := filepath.Dir(path)
	tmp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*.tmp")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer func() {
		if err != nil {
			_ = tmp.Close()
			_ = os.Remove(tmp.Name())
			err = fmt.Errorf("write %s: %w", path, err)
		}
	}()
	if _, err := io.Copy(tmp, r); err != nil {
		return err
	}
	if err := errors.Join(tmp.Chmod(perm), tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	if err := os.Rename(tmp.Name(), path); err != nil {
		return err
	}
	return SyncDir(dir)
}

// MkdirAll makes dir with exactly perm, whatever the umask. Missing parents get 0755.
func MkdirAll(dir string, perm fs.FileMode) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		if info.Mode().Perm() == perm {
			return nil
		}
		return os.Chmod(dir, perm)
	}
	parent := filepath.Dir(dir)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) {
		if err := MkdirAll(parent, 0o755); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, perm); err != nil {
		return err
	}
	if err := os.Chmod(dir, perm); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the entries of dir survive a power cut.
func SyncDir(dir string) error {
	// There a directory cannot be synced.
	if runtime.GOOS == "windows" {
		return nil
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Remove deletes a file for good. One that is missing is no error.
func Remove(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}
