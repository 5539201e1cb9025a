// Package backuptest takes a real backup apart, and packs changed copies of it.
package backuptest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "embed"
	"errors"
	"io"
	"slices"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

// Format1 is a backup of a --single cluster that existed only for this. Every later version must read it, so it is never replaced.
//
//go:embed format1.tar.gz
var Format1 []byte

// File is an entry of an archive.
type File struct {
	tar.Header
	Content []byte
}

// Files is an archive taken apart.
type Files []File

// Unpack reads an archive with the standard library, as k0s does.
func Unpack(t *testing.T, archive []byte) (files Files) {
	t.Helper()
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	hosttest.Must(t, err)
	for in := tar.NewReader(plain); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			_, err := io.Copy(io.Discard, plain)
			hosttest.Must(t, err)
			return files
		}
		hosttest.Must(t, err)
		content, err := io.ReadAll(in)
		hosttest.Must(t, err)
		files = append(files, File{*header, content})
	}
}

// Pack returns the archive.
func (files Files) Pack(t *testing.T) []byte {
	t.Helper()
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	out := tar.NewWriter(zip)
	for _, file := range files {
		file.Size = int64(len(file.Content))
		hosttest.Must(t, out.WriteHeader(&file.Header))
		_, err := out.Write(file.Content)
		hosttest.Must(t, err)
	}
	hosttest.Must(t, errors.Join(out.Close(), zip.Close()))
	return packed.Bytes()
}

// Get returns a file's content.
func (files Files) Get(name string) []byte {
	return files[slices.IndexFunc(files, func(f File) bool { return f.Name == name })].Content
}

// Without returns a copy that lacks some entries.
func (files Files) Without(names ...string) Files {
	return slices.DeleteFunc(slices.Clone(files), func(f File) bool { return slices.Contains(names, f.Name) })
}

// Plus returns a copy with one more file, even if there is one of that name.
func (files Files) Plus(name, content string) Files {
	return append(slices.Clone(files), File{tar.Header{Name: name, Mode: 0o640}, []byte(content)})
}

// With returns a copy in which a file has this content.
func (files Files) With(name, content string) Files { return files.Without(name).Plus(name, content) }

// AsK0s returns a copy without what only atoll writes.
func (files Files) AsK0s() Files {
	return files.Without("atoll-backup.json", "pki/encryption-config.yaml")
}
