package backup

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/klauspost/compress/gzip"
)

// Entry is a file or directory in an archive.
type Entry struct {
	// Name is relative and clean, and lies at the top or in one of Dirs.
	Name string
	Mode fs.FileMode
	// Owner is a user's name, or empty.
	Owner string
}

// Inspect reads a plain archive to its end, and fails unless a cluster can be restored from it.
func Inspect(r io.Reader) (Summary, error) {
	return Walk(r, func(Entry, io.Reader) error { return nil })
}

// Walk is Inspect that also shows each entry to visit. Whether the content was sound is known only once Walk has returned.
func Walk(r io.Reader, visit func(Entry, io.Reader) error) (Summary, error) {
	w := walk{contents: newContents(), visit: visit}
	s, err := w.read(r)
	switch {
	case err == nil:
		return s, nil
	case w.visitErr != nil:
		return Summary{}, w.visitErr
	case w.own.Format > Format:
		return Summary{}, fmt.Errorf("the backup has format %d, and this atoll knows formats up to %d; use the newer atoll that took it", w.own.Format, Format)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		err = errors.New("it is cut short")
	}
	return Summary{}, fmt.Errorf("the backup cannot be used: %w; fetch it again, or choose another", err)
}

type walk struct {
	*contents
	visit    func(Entry, io.Reader) error
	visitErr error
	own      index
	newest   time.Time
}

func (w *walk) read(r io.Reader) (Summary, error) {
	buffered := bufio.NewReaderSize(r, bufferSize)
	if isEncrypted(buffered) {
		return Summary{}, errors.New("it is encrypted")
	}
	plain, err := gzip.NewReader(buffered)
	if errors.Is(err, gzip.ErrHeader) {
		return Summary{}, errors.New("it is no gzipped tar archive")
	} else if err != nil {
		return Summary{}, err
	}
	// What is wrong in this format may be right in a newer one, and only the last entry tells.
	var refusal error
	for archive, count := tar.NewReader(plain), 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Summary{}, cmp.Or(refusal, err)
		} else if count == maxEntries {
			return Summary{}, fmt.Errorf("it has more than %d entries", maxEntries)
		}
		if refusal == nil || header.Name == indexEntry {
			refusal = cmp.Or(refusal, w.entry(header, archive))
		}
		if w.visitErr != nil {
			return Summary{}, w.visitErr
		}
	}
	// gzip's checksum comes after the end of the tar archive.
	_, err = io.Copy(io.Discard, plain)
	if err := cmp.Or(refusal, err); err != nil {
		return Summary{}, err
	}
	if w.own.Format == 0 {
		w.own.Created = w.newest
	} else if err := w.checkSums(w.own.SHA256); err != nil {
		return Summary{}, err
	}
	return w.summarise(w.own)
}

func (w *walk) entry(header *tar.Header, content io.Reader) error {
	isDir := header.Typeflag == tar.TypeDir
	if !isDir && header.Typeflag != tar.TypeReg {
		return fmt.Errorf("the entry %q is a link or a special file", header.Name)
	}
	name, err := cleanName(header.Name, isDir)
	if err != nil || name == "." {
		return err
	}
	if header.ModTime.After(w.newest) {
		w.newest = header.ModTime
	}
	entry := Entry{Name: name, Mode: fs.FileMode(header.Mode).Perm(), Owner: header.Uname}
	switch {
	case isDir:
		w.dirs[name], entry.Mode = true, entry.Mode|fs.ModeDir
		w.visitErr = w.visit(entry, content)
		return nil
	case name == indexEntry:
		return w.readIndex(header.Size, content)
	}
	// The checks pull the content, and the visitor reads along.
	seen, pass := io.Pipe()
	checked := make(chan error)
	go func() {
		err := w.add(name, header.Size, io.TeeReader(content, pass))
		pass.CloseWithError(err)
		checked <- err
	}()
	visitErr := w.visit(entry, seen)
	if visitErr == nil {
		_, _ = io.Copy(io.Discard, seen)
	}
	_ = seen.Close()
	if err := <-checked; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	w.visitErr = visitErr
	return nil
}

func (w *walk) readIndex(size int64, content io.Reader) error {
	if err := w.add(indexEntry, size, content); err != nil {
		return err
	}
	// A field that has changed its type in a newer format leaves the others filled in.
	err := json.Unmarshal(w.kept[indexEntry], &w.own)
	if err != nil || w.own.Format < 1 || w.own.Format > Format {
		return fmt.Errorf("%s is damaged", indexEntry)
	}
	return nil
}
