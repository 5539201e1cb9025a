// Package bounded limits what is read: an input that is too large is refused before it fills the memory, and a copy ends with its context.
package bounded

import (
	"fmt"
	"io"
	"os"
)

// Limit is a size in mebibytes.
type Limit int64

// Bytes returns the size of the largest input.
func (l Limit) Bytes() int64 { return int64(l) << 20 }

// Read reads to the end, or one byte past the limit. The name is for the error.
func (l Limit) Read(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, l.Bytes()+1))
	if int64(len(data)) > l.Bytes() {
		return nil, fmt.Errorf("%s is larger than %d MiB; see whether it is the right file", name, l)
	}
	return data, err
}

// ReadFile is [os.ReadFile] within the limit.
func (l Limit) ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return l.Read(path, file)
}
