package kit

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func entry(name string, content []byte) []byte {
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	_ = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
	_, _ = archive.Write(content)
	_ = archive.Flush()
	return plain.Bytes()
}

// FuzzOpen gives each list of contents its checksum, or none would be read.
func FuzzOpen(f *testing.F) {
	f.Add([]byte(`{"format":1,"parts":[{"kind":"executable","path":"executables/a","size":1}]}`), entry("executables/a", []byte("a")))
	f.Add([]byte(`{"format":1,"parts":[{"path":"a/../../b","size":-1}]}`), []byte{})
	f.Fuzz(func(t *testing.T, listing, rest []byte) {
		path := filepath.Join(t.TempDir(), "site.kit")
		must(t, os.WriteFile(path, bytes.Join([][]byte{entry(contentsName, listing), entry(checksumName, checksumOf(listing)), rest}, nil), 0o644))
		k, err := Open(path)
		if err != nil {
			return
		}
		defer k.Close()
		whole := k.Verify(t.Context()) == nil
		for _, part := range k.Parts {
			if !filepath.IsLocal(part.Path) || whole && k.Open(part).Size() != part.Size {
				t.Errorf("%+v is taken", part)
			}
		}
	})
}

func TestLimits(t *testing.T) {
	hosttest.WantError(t, check(t, entry(contentsName, make([]byte, contentsLimit.Bytes()+1))), "larger than 16 MiB")
	hosttest.WantError(t, check(t, bytes.Repeat(entry(contentsName, nil), partsLimit+1)), "more than 100000 parts")
	huge, err := os.Open("/dev/zero")
	must(t, err)
	defer huge.Close()
	k := Kit{places: map[string]*io.SectionReader{"charts/a": io.NewSectionReader(huge, 0, 1<<40)}}
	_, err = k.ReadChart(Part{Path: "charts/a"})
	hosttest.WantError(t, err, "larger than 128 MiB")
}
