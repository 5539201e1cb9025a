package bundle

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"atoll.dev/atoll/internal/host/hosttest"
)

// entries takes names and contents in turn.
func entries(files ...string) []byte {
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	for i := 0; i < len(files); i += 2 {
		_ = archive.WriteHeader(&tar.Header{Name: files[i], Size: int64(len(files[i+1]))})
		_, _ = io.WriteString(archive, files[i+1])
	}
	_ = archive.Flush()
	return plain.Bytes()
}

// FuzzVerify fills the digests in, as no mutation would find them: CONFIG and MANIFEST stand for those of the two.
func FuzzVerify(f *testing.F) {
	f.Add(`{"schemaVersion":2,"manifests":[{"mediaType":"application/vnd.oci.image.manifest.v1+json",MANIFEST,"annotations":{"io.containerd.image.name":"a.test/b:1"}}]}`,
		`{"schemaVersion":2,"config":{"mediaType":"application/vnd.oci.image.config.v1+json",CONFIG},"layers":[]}`, `{"os":"linux","architecture":"amd64"}`, []byte{})
	f.Add(`[{"Config":"c.json","RepoTags":["a.test/b:1"],"Layers":["l.tar"]}]`, "", `{"rootfs":{"diff_ids":["sha256:0"]}}`, entries("l.tar", "layer"))
	f.Fuzz(func(t *testing.T, top, manifest, config string, rest []byte) {
		describe := func(blob string) string {
			return fmt.Sprintf(`"digest":%q,"size":%d`, digest.FromString(blob), len(blob))
		}
		place := func(blob string) string { return "blobs/sha256/" + digest.FromString(blob).Encoded() }
		manifest = strings.ReplaceAll(manifest, "CONFIG", describe(config))
		top = strings.ReplaceAll(top, "MANIFEST", describe(manifest))
		for _, archive := range [][]byte{
			entries("oci-layout", `{"imageLayoutVersion":"1.0.0"}`, "index.json", top, place(manifest), manifest, place(config), config),
			entries(dockerListing, top, "c.json", config), nil,
		} {
			if whole, err := Verify(bytes.NewReader(append(archive, rest...))); err == nil && len(whole) == 0 {
				t.Error("an archive without an image passes")
			}
		}
	})
}

// endless repeats its content.
type endless struct {
	content []byte
	at      int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.content[e.at:])
	e.at = (e.at + n) % len(e.content)
	return n, nil
}

func TestAnEndlessArchiveIsRefused(t *testing.T) {
	_, err := Verify(&endless{content: entries("a.json", strings.Repeat("{", 1<<20))})
	hosttest.WantError(t, err, "more than 128 MiB; split it")
}
