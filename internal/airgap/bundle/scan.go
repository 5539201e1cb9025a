package bundle

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"

	"atoll.dev/atoll/internal/airgap/oci"
)

// member is what is remembered of an archive's file.
type member struct {
	size int64
	// sum is that of the content, which is unpacked first unless the name promises one.
	sum, promised digest.Digest
	// document is the content, if that is small and may be JSON.
	document []byte
}

func (m member) damaged() bool { return m.promised != "" && m.promised != m.sum }

// OCI layouts and most writers of Docker's format name a file by its digest.
var digestInName = regexp.MustCompile(`(?:^|/)(?:sha256:)?([0-9a-f]{64})(?:\.json|\.tar|\.tar\.gz)?$`)

var errNoArchive = errors.New("it is no image archive and no kit: it must be an OCI or `docker save` archive, plain, gzip or zstd")

// An archive may have any size, but what is remembered of it has a limit.
const heldLimit, heldForEach = 128 << 20, 512

// scan reads an archive once. After an error it still returns the files before that.
func scan(r io.Reader) (map[string]member, error) {
	plain, err := compression.DecompressStream(r)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", errNoArchive, err)
	}
	defer plain.Close()
	members, links, last := map[string]member{}, map[string]string{}, ""
	for archive, held := tar.NewReader(plain), 0; err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err != nil {
			break
		}
		switch last = path.Clean(header.Name); header.Typeflag {
		case tar.TypeSymlink:
			links[last] = path.Join(path.Dir(last), header.Linkname)
		case tar.TypeReg:
			var m member
			if m, err = readMember(last, header.Size, archive); err == nil {
				members[last], held = m, held+len(m.document)
			}
		}
		if held += len(last) + len(header.Linkname) + heldForEach; held > heldLimit {
			return nil, fmt.Errorf("its manifests and the names of its files take more than %d MiB; split it", heldLimit>>20)
		}
	}
	for name, target := range links {
		if m, found := members[target]; found {
			members[name] = m
		}
	}
	if err == io.EOF { //nolint:errorlint // Only this very value is the proper end.
		// A compressed stream's checksum comes after the end of the tar.
		_, err = io.Copy(io.Discard, plain)
	}
	switch {
	case err == nil:
		return members, nil
	case last == "":
		return nil, errNoArchive
	case errors.Is(err, io.ErrUnexpectedEOF):
		return members, fmt.Errorf("it is truncated, in or after %s", last)
	}
	return members, fmt.Errorf("it is damaged in or after %s (%w)", last, err)
}

func readMember(name string, size int64, r io.Reader) (m member, err error) {
	m.size = size
	if match := digestInName.FindStringSubmatch(name); match != nil {
		m.promised = digest.NewDigestFromEncoded(digest.SHA256, match[1])
	}
	buffered := bufio.NewReader(r)
	if first, _ := buffered.Peek(1); size <= oci.DocumentLimit && len(first) == 1 && mayBeJSON(first[0]) {
		m.document, err = io.ReadAll(buffered)
		m.sum = digest.FromBytes(m.document)
		return m, err
	}
	if m.promised != "" {
		m.sum, err = digest.FromReader(buffered)
		return m, err
	}
	plain, err := compression.DecompressStream(buffered)
	if err != nil {
		return m, err
	}
	defer plain.Close()
	m.sum, err = digest.FromReader(plain)
	return m, err
}

func mayBeJSON(first byte) bool { return first == '{' || first == '[' || first == ' ' || first == '\n' }
