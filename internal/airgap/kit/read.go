package kit

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"sync"
	"syscall"

	"atoll.dev/atoll/internal/host/bounded"
	"atoll.dev/atoll/internal/version"
)

const (
	contentsLimit bounded.Limit = 16
	chartLimit    bounded.Limit = 128
	partsLimit                  = 100_000
)

// ErrNotKit is the error of Open for a file that is something else.
var ErrNotKit = errors.New("it is not a kit; `atoll airgap kit` makes one, which must not be compressed afterwards")

// Kit is an open one. It is safe for concurrent use.
type Kit struct {
	Contents
	file *os.File
	size int64
	// places holds where each file lies, as far as the tar could be followed.
	places map[string]*io.SectionReader
	// end is where the tar should end.
	end int64

	mu sync.Mutex
	// builds spares a search of each executable for every host.
	builds map[string]version.Build
}

// Open reads only the list of contents. Until Verify has passed, a part may be damaged or missing.
func Open(path string) (*Kit, error) {
	// Opening a FIFO would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	k := &Kit{file: file, places: map[string]*io.SectionReader{}}
	if err := k.locate(); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return k, nil
}

// Close ends the use of the kit, and of the readers of its parts.
func (k *Kit) Close() error { return k.file.Close() }

func (k *Kit) locate() error {
	info, err := k.file.Stat()
	if err != nil {
		return err
	}
	if k.size = info.Size(); !info.Mode().IsRegular() {
		return ErrNotKit
	}
	const block = 512
	whole := io.NewSectionReader(k.file, 0, k.size)
	// The reader seeks over the contents, and stands at their start after each header.
	for archive, count := tar.NewReader(whole), 0; ; count++ {
		header, err := archive.Next()
		if len(k.places) == 0 && (err != nil || header.Name != contentsName) {
			return ErrNotKit
		} else if err != nil {
			return k.readContents()
		}
		if count == partsLimit {
			return fmt.Errorf("it has more than %d parts; split it", partsLimit)
		}
		offset, _ := whole.Seek(0, io.SeekCurrent)
		k.places[header.Name] = io.NewSectionReader(k.file, offset, min(header.Size, k.size-offset))
		k.end = offset + (header.Size+block-1)/block*block + 2*block
	}
}

func (k *Kit) readContents() error {
	listing, listingErr := contentsLimit.Read("its list of contents", k.Open(Part{Path: contentsName}))
	checksum, checksumErr := contentsLimit.Read("the checksum of its contents", k.Open(Part{Path: checksumName}))
	if err := errors.Join(listingErr, checksumErr); err != nil {
		return err
	}
	if !bytes.Equal(checksum, checksumOf(listing)) {
		return errors.New("its list of contents is damaged or cut off; copy the kit again")
	}
	// A later format may have other types in its other fields.
	err := json.Unmarshal(listing, &k.Contents)
	switch {
	case k.Format > Format:
		return fmt.Errorf("it has format %d, and this atoll knows formats up to %d; use the atoll inside it, which `tar -xf` finds under executables/", k.Format, Format)
	case err != nil || k.Format < 1:
		return ErrNotKit
	}
	for _, part := range k.Parts {
		err = errors.Join(err, checkPath(part.Path))
	}
	return err
}

var plainPath = regexp.MustCompile(`^[a-z]+(/\w[\w.+-]*|/-[\w.+-]+)+$`)

// checkPath holds names to what is harmless on a host.
func checkPath(path string) error {
	if !fs.ValidPath(path) || !plainPath.MatchString(path) {
		return fmt.Errorf("%q cannot name a part of a kit; use letters, digits, dots and dashes", path)
	}
	return nil
}

// ReadChart returns the archive of a chart or a template.
func (k *Kit) ReadChart(part Part) ([]byte, error) { return chartLimit.Read(part.Path, k.Open(part)) }

// Open returns a reader of a part, which is independent of all others.
func (k *Kit) Open(part Part) *io.SectionReader {
	if place := k.places[part.Path]; place != nil {
		return io.NewSectionReader(place, 0, place.Size())
	}
	return io.NewSectionReader(k.file, 0, 0)
}

// Identify describes the executable of a part.
func (k *Kit) Identify(part Part) (version.Build, error) {
	if part.Kind == K3s {
		return version.Build{Arch: part.Arch, Version: part.Version}, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if build, known := k.builds[part.Path]; known {
		return build, nil
	}
	build, err := version.Identify(k.Open(part))
	if k.builds == nil {
		k.builds = map[string]version.Build{}
	}
	if err == nil {
		k.builds[part.Path] = build
	}
	return build, err
}
