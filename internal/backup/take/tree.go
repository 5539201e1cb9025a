package take

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/host/bounded"
)

// treeCopy copies directories into an archive. It follows links, as their targets will not be on the next host.
type treeCopy struct {
	archive *backup.Writer
	root    string
	warn    func(string)
	// without names directories to leave out.
	without []string
}

func leftOut(name string) bool {
	base := path.Base(name)
	// A node's key stands for one host, and the last case is a file that is being written.
	return name == backup.PKIDir+"/node" || base == "lost+found" || strings.HasPrefix(base, ".") && strings.HasSuffix(base, ".tmp")
}

func (t treeCopy) add(ctx context.Context, name string, parents []fs.FileInfo) error {
	if leftOut(name) || slices.Contains(t.without, name) {
		return nil
	}
	file := filepath.Join(t.root, name)
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ELOOP):
		if _, err := os.Lstat(file); err == nil {
			t.warn(file + " is left out: it is a link to nothing")
		}
		return nil
	case err != nil:
		return err
	case info.Mode().IsRegular():
		return t.addFile(ctx, name)
	case !info.IsDir():
		t.warn(file + " is left out: it is neither a file nor a directory")
		return nil
	case slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }):
		t.warn(file + " is left out: it is a link to a directory above it")
		return nil
	}
	children, err := os.ReadDir(file)
	if err != nil {
		return err
	}
	if err := t.archive.Dir(entry(name, info)); err != nil {
		return err
	}
	for _, child := range children {
		if err := t.add(ctx, name+"/"+child.Name(), append(parents, info)); err != nil {
			return err
		}
	}
	return nil
}

func (t treeCopy) addFile(ctx context.Context, name string) error {
	file, err := os.Open(filepath.Join(t.root, name))
	if err != nil {
		return err
	}
	defer file.Close()
	// It may have been replaced since it was listed.
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return t.archive.File(entry(name, info), info.Size(), bounded.Until(ctx, file))
}

func entry(name string, info fs.FileInfo) backup.Entry {
	e := backup.Entry{Name: name, Mode: info.Mode()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		if owner, err := user.LookupId(strconv.FormatUint(uint64(stat.Uid), 10)); err == nil {
			e.Owner = owner.Username
		}
	}
	return e
}
