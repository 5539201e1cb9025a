package payload

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/payload/archive"
)

const (
	// stagingName is where files wait until they are whole and on disk.
	stagingName = ".unpacking"
	// mode is that of every file and directory: all are programs or libraries, and none is secret.
	mode fs.FileMode = 0o755
)

// Unpack makes sure that the payload is in a directory of binRoot named after its content.
// It restores what is missing or cut short, and writes nothing when all is there.
// The directories of other versions stay, because running shims use them.
func Unpack(binRoot string) (Dir, error) {
	if usesHostPrograms {
		return borrow(binRoot, append(filepath.SplitList(os.Getenv("PATH")), standardDirs...), pluginDirs)
	}
	return unpack(assets, binRoot)
}

func unpack(from fs.FS, binRoot string) (Dir, error) {
	file, err := openAsset(from, "programs")
	if err != nil {
		return "", err
	}
	defer file.Close()
	programs, err := archive.NewReader(file)
	if err != nil {
		return "", err
	}
	if binRoot, err = filepath.Abs(binRoot); err != nil {
		return "", err
	}
	dir := filepath.Join(binRoot, programs.ID)
	err = converge(programs, dir)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return "", fmt.Errorf("the file system of %s is full: the bundled programs need %d MiB, so free some space or choose another --data-dir: %w",
			binRoot, mebibytes(programs.Files), err)
	}
	if err != nil {
		return "", fmt.Errorf("unpack the bundled programs into %s: %w", binRoot, err)
	}
	return Dir(dir), nil
}

func converge(programs *archive.Reader, dir string) (err error) {
	binRoot := filepath.Dir(dir)
	if err := durable.MkdirAll(binRoot, mode); err != nil {
		return err
	}
	if err := checkAllowsPrograms(binRoot); err != nil {
		return err
	}
	lock, err := lockDir(binRoot)
	if err != nil {
		return err
	}
	defer lock.Close()

	// Under the lock, whatever is staged was left by a process that died.
	staging := filepath.Join(binRoot, stagingName)
	if err := removeIfPresent(staging); err != nil {
		return err
	}
	wanted := slices.DeleteFunc(slices.Clone(programs.Files), func(f archive.File) bool { return isWhole(dir, f) })
	if len(wanted) == 0 {
		return nil
	}
	defer func() { err = errors.Join(err, removeIfPresent(staging)) }()
	if err := stage(programs, wanted, staging); err != nil {
		return err
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return move(staging, dir)
	}
	// A rename leaves the old file to any process that is running it.
	for _, file := range wanted {
		if err := move(filepath.Join(staging, file.Name), filepath.Join(dir, file.Name)); err != nil {
			return err
		}
	}
	return nil
}

func checkAllowsPrograms(dir string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return fmt.Errorf("inspect its file system: %w", err)
	}
	if stat.Flags&unix.ST_NOEXEC != 0 {
		return errors.New("its file system is mounted noexec, so they could not run: remount it with exec or choose another --data-dir")
	}
	return nil
}

// lockDir waits until no other process is unpacking in dir. Closing the result unlocks it.
func lockDir(dir string) (io.Closer, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock it: %w", err), file.Close())
	}
	return file, nil
}

// removeIfPresent looks first, because on a read-only file system even removing nothing fails.
func removeIfPresent(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.RemoveAll(path)
}

// isWhole goes by size, not content: a file gets its name only after it has been synced.
func isWhole(dir string, file archive.File) bool {
	info, err := os.Lstat(filepath.Join(dir, file.Name))
	return err == nil && info.Mode().IsRegular() && info.Size() == file.Size && info.Mode()&0o100 != 0
}

func stage(programs *archive.Reader, wanted []archive.File, staging string) error {
	return programs.Each(func(file archive.File, content io.Reader) error {
		if !slices.Contains(wanted, file) {
			return nil
		}
		path := filepath.Join(staging, file.Name)
		if err := durable.MkdirAll(filepath.Dir(path), mode); err != nil {
			return err
		}
		return durable.Copy(path, content, mode)
	})
}

func move(from, to string) error {
	if err := durable.MkdirAll(filepath.Dir(to), mode); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(to))
}

func mebibytes(files []archive.File) int64 {
	var total int64
	for _, file := range files {
		total += file.Size
	}
	return total>>20 + 1
}
