package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"
)

const bufferSize = 256 << 10

// Writer makes an archive.
type Writer struct {
	out      *bufio.Writer
	zip      *zipWriter
	tar      *tar.Writer
	contents *contents
	own      index
}

// NewWriter begins the archive of a cluster.
func NewWriter(w io.Writer, clusterID string, created time.Time) *Writer {
	out := bufio.NewWriterSize(w, bufferSize)
	zip := newZipWriter(out)
	return &Writer{
		out: out, zip: zip, tar: tar.NewWriter(zip), contents: newContents(),
		own: index{Format: Format, ClusterID: clusterID, Created: created.UTC()},
	}
}

func (w *Writer) header(e Entry, kind byte, size int64) *tar.Header {
	return &tar.Header{Typeflag: kind, Name: e.Name, Mode: int64(e.Mode.Perm()), Uname: e.Owner, Size: size, ModTime: w.own.Created}
}

// Dir adds a directory, without its content.
func (w *Writer) Dir(e Entry) error { return w.tar.WriteHeader(w.header(e, tar.TypeDir, 0)) }

// File adds the first size bytes of content.
func (w *Writer) File(e Entry, size int64, content io.Reader) error {
	if _, err := cleanName(e.Name, false); err != nil {
		return err
	}
	// Image layers are large, and mostly compressed already.
	if err := w.zip.compress(!strings.HasPrefix(e.Name, ImagesDir+"/")); err != nil {
		return err
	}
	if err := w.tar.WriteHeader(w.header(e, tar.TypeReg, size)); err != nil {
		return err
	}
	limited := &io.LimitedReader{R: content, N: size}
	if err := w.contents.add(e.Name, size, io.TeeReader(limited, w.tar)); err != nil {
		return err
	}
	if limited.N > 0 {
		return fmt.Errorf("%s shrank while it was read; try again", e.Name)
	}
	return nil
}

// Bytes adds a file that only root may read.
func (w *Writer) Bytes(name string, content []byte) error {
	return w.File(Entry{Name: name, Mode: fs.FileMode(0o600)}, int64(len(content)), bytes.NewReader(content))
}

// Finish completes the archive. One that could not be restored is left incomplete.
func (w *Writer) Finish() error {
	if _, err := w.contents.summarise(w.own); err != nil {
		return fmt.Errorf("the backup would be of no use: %w", err)
	}
	w.own.SHA256 = w.contents.sums
	data, err := json.MarshalIndent(w.own, "", "  ")
	if err != nil {
		return err
	}
	if err := w.Bytes(indexEntry, append(data, '\n')); err != nil {
		return err
	}
	if err := w.tar.Close(); err != nil {
		return err
	}
	if err := w.zip.finish(); err != nil {
		return err
	}
	return w.out.Flush()
}
