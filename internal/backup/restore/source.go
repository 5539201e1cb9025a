package restore

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/backup"
)

// source is an archive that has been verified, and can be read again.
type source struct {
	summary    backup.Summary
	identities backup.Identities
	file       *os.File
	start      int64
	spooled    bool
}

// verify reads the whole archive. A stream is kept meanwhile, still encrypted, in a file that has no name.
func verify(o Options, r io.Reader) (*source, error) {
	s := &source{identities: o.Identities}
	var err error
	if file, ok := r.(*os.File); ok && isRegular(file) {
		s.file = file
		s.start, err = file.Seek(0, io.SeekCurrent)
	} else {
		s.file, err = nameless(o.Paths.Data)
		s.spooled, r = true, io.TeeReader(r, s.file)
	}
	if err != nil {
		return nil, err
	}
	plain, err := s.identities.Decrypt(r)
	if err == nil {
		s.summary, err = backup.Inspect(plain)
	}
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("the disk of %s has no room to keep the backup while it is verified; make room, or restore from a file", o.Paths.Data)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// nameless opens a file on the disk that dir is or will be on, as /tmp is often too small for images.
func nameless(dir string) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if errors.Is(err, os.ErrNotExist) && dir != filepath.Dir(dir) {
		return nameless(filepath.Dir(dir))
	} else if err == nil {
		return file, nil
	}
	// Not every file system can.
	if file, err = os.CreateTemp("", "atoll-restore-"); err != nil {
		return nil, fmt.Errorf("cannot keep the backup while it is verified; restore from a file, or set TMPDIR: %w", err)
	}
	return file, os.Remove(file.Name())
}

func (s *source) walk(visit func(backup.Entry, io.Reader) error) error {
	if _, err := s.file.Seek(s.start, io.SeekStart); err != nil {
		return err
	}
	plain, err := s.identities.Decrypt(s.file)
	if err != nil {
		return err
	}
	again, err := backup.Walk(plain, visit)
	if err == nil && again.Digest != s.summary.Digest {
		return errors.New("the backup changed while it was restored")
	}
	return err
}

func (s *source) close() {
	if s.spooled {
		_ = s.file.Close()
	}
}
