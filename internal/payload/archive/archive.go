// Package archive is the format in which the build packs the payload and a node reads it.
//
// An archive is one line of JSON, the Index, followed by one zstd stream of the files' contents in that
// order. The index is not compressed, so checking an unpacked copy costs almost nothing.
package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// window is about the memory that unpacking takes. It reaches from each Go program back to the one before,
// with which it shares much code.
const window = 16 << 20

// Index describes an archive.
type Index struct {
	// ID changes with the name or content of any file.
	ID    string `json:"id"`
	Files []File `json:"files"`
}

// File is one entry of an archive.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Contents maps relative file names to what the files hold.
type Contents map[string][]byte

// Index describes the archive that Pack would make.
func (c Contents) Index() Index {
	var index Index
	var listing []byte
	for _, name := range slices.Sorted(maps.Keys(c)) {
		index.Files = append(index.Files, File{Name: name, Size: int64(len(c[name]))})
		listing = fmt.Appendf(listing, "%x %s\n", sha256.Sum256(c[name]), name)
	}
	sum := sha256.Sum256(listing)
	index.ID = hex.EncodeToString(sum[:8])
	return index
}

// Pack returns the contents as an archive.
func (c Contents) Pack() ([]byte, error) {
	var packed bytes.Buffer
	index := c.Index()
	if err := json.NewEncoder(&packed).Encode(index); err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(window))
	if err != nil {
		return nil, err
	}
	for _, file := range index.Files {
		if _, err := encoder.Write(c[file.Name]); err != nil {
			return nil, err
		}
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

// Reader reads an archive once, from start to end.
type Reader struct {
	Index
	compressed io.Reader
}

// NewReader reads the index of the archive in r.
func NewReader(r io.Reader) (*Reader, error) {
	buffered := bufio.NewReader(r)
	reader := &Reader{compressed: buffered}
	line, err := buffered.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &reader.Index)
	}
	if err != nil {
		return nil, fmt.Errorf("read the archive's index: %w", err)
	}
	return reader, nil
}

// Each calls visit with every file, which it need not read. The checksum comes last,
// so what visit read can be trusted only once Each has returned nil.
func (r *Reader) Each(visit func(File, io.Reader) error) error {
	decoder, err := zstd.NewReader(r.compressed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false))
	if err != nil {
		return err
	}
	defer decoder.Close()
	for _, file := range r.Files {
		content := &io.LimitedReader{R: decoder, N: file.Size}
		if err := visit(file, content); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, content, content.N); err != nil {
			return fmt.Errorf("the archive is damaged at %s: %w", file.Name, err)
		}
	}
	if _, err := io.Copy(io.Discard, decoder); err != nil {
		return fmt.Errorf("the archive is damaged: %w", err)
	}
	return nil
}
