package remote

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
)

// Content is what a file is to hold. It is safe for concurrent use.
type Content struct {
	source io.ReaderAt
	size   int64
	digest string

	mu      sync.Mutex
	sampled bool
	// packed is nil until a host needs it, and for content that does not shrink.
	packed *packed
}

// LocalFile hashes a file of this machine, and keeps it open until Close.
func LocalFile(path string) (*Content, error) {
	// Opening a FIFO would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	hash := sha256.New()
	var size int64
	if err == nil {
		size, err = io.Copy(hash, file)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Content{source: file, size: size, digest: hex.EncodeToString(hash.Sum(nil))}, nil
}

// Bytes makes content of data, which must not change afterwards.
func Bytes(data []byte) *Content {
	sum := sha256.Sum256(data)
	return &Content{source: bytes.NewReader(data), size: int64(len(data)), digest: hex.EncodeToString(sum[:])}
}

// Section makes content of a part of a file whose SHA-256, in hexadecimal, is known.
func Section(part *io.SectionReader, digest string) *Content {
	return &Content{source: part, size: part.Size(), digest: digest}
}

// Digest returns the SHA-256 in hexadecimal.
func (c *Content) Digest() string { return c.digest }

// Size returns the length in bytes.
func (c *Content) Size() int64 { return c.size }

// Close frees the file and the compressed copy.
func (c *Content) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.packed != nil {
		c.packed.close()
	}
	c.sampled, c.packed = true, nil
	if file, ok := c.source.(*os.File); ok {
		if err := file.Close(); !errors.Is(err, os.ErrClosed) {
			return err
		}
	}
	return nil
}

// pieceSize is the unit of compression and of progress.
const pieceSize = 1 << 20

func (c *Content) pieces() int { return int((c.size + pieceSize - 1) / pieceSize) }

// piece reads the i-th piece into buffer.
func (c *Content) piece(i int, buffer []byte) ([]byte, error) {
	offset := int64(i) * pieceSize
	buffer = buffer[:min(pieceSize, c.size-offset)]
	n, err := c.source.ReadAt(buffer, offset)
	switch {
	case n == len(buffer):
		return buffer, nil
	case errors.Is(err, io.EOF):
		return nil, errors.New("the local file has shrunk since it was hashed")
	}
	return nil, err
}

// compressed starts the compression, unless that has been done. It returns nil if compressing is not worth it.
func (c *Content) compressed() *packed {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.sampled && c.shrinks() {
		c.packed = pack(c)
	}
	c.sampled = true
	return c.packed
}

// upload reads content piece by piece, compressed or not.
type upload struct {
	content *Content
	piece   func(i int, buffer []byte) ([]byte, error)
	// sent is told how much of the content, before compression, has been read.
	sent func(int64)

	next         int
	buffer, rest []byte
}

func (u *upload) Read(p []byte) (n int, err error) {
	if len(u.rest) == 0 {
		u.sent(min(int64(u.next)*pieceSize, u.content.size))
		if u.next == u.content.pieces() {
			return 0, io.EOF
		}
		if u.buffer == nil {
			u.buffer = make([]byte, min(pieceSize, u.content.size))
		}
		if u.rest, err = u.piece(u.next, u.buffer); err != nil {
			return 0, err
		}
		u.next++
	}
	n = copy(p, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}
