// Package spool keeps large data on a disk for a while.
package spool

import "os"

// File has no name, so that not even a killed run leaves it behind. On Windows it keeps its name until Discard.
type File struct {
	*os.File
	named bool
}

// New is [os.CreateTemp] for such a file.
func New(dir, pattern string) (*File, error) {
	file, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return nil, err
	}
	return &File{file, os.Remove(file.Name()) != nil}, nil
}

// Discard frees the space. The file may be nil.
func (f *File) Discard() {
	if f == nil {
		return
	}
	// Nothing in it is wanted any more.
	if _ = f.Close(); f.named {
		_ = os.Remove(f.Name())
	}
}
