package bundle

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// manifestsAnnotation lists those that were put in, so that one that is lost can be told from a platform that was left out.
const manifestsAnnotation = "dev.atoll.manifests"

// Write writes an OCI archive of the images for some of the platforms that were fetched. The same images always give the same bytes.
// An index goes in as it is, though not all that it lists: only so does its digest still name the image.
func (s *Set) Write(w io.Writer, wanted ...ocispec.Platform) error {
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	blobs := map[digest.Digest]*io.SectionReader{}
	for _, e := range s.entries {
		var manifests []string
		for _, c := range e.choices(wanted) {
			manifests = append(manifests, c.Manifest.Digest.String())
			for _, document := range append([]ocispec.Descriptor{c.Manifest}, c.Indexes...) {
				blobs[document.Digest] = section(e.documents[document.Digest])
			}
			for _, part := range c.parts {
				blobs[part.Digest] = io.NewSectionReader(s.spool, s.offsets[part.Digest], part.Size)
			}
		}
		if len(manifests) == 0 {
			continue
		}
		for _, name := range append([]string{e.name.String()}, e.tags...) {
			top := e.top
			top.Annotations = map[string]string{
				images.AnnotationImageName: name, ocispec.AnnotationRefName: name, manifestsAnnotation: strings.Join(manifests, " "),
			}
			index.Manifests = append(index.Manifests, top)
		}
	}
	listing, err := json.Marshal(index)
	if err != nil {
		return err
	}
	names := []string{ocispec.ImageLayoutFile, ocispec.ImageIndexFile}
	contents := []*io.SectionReader{section([]byte(`{"imageLayoutVersion":"1.0.0"}`)), section(listing)}
	for _, blob := range slices.Sorted(maps.Keys(blobs)) {
		names, contents = append(names, blobPath(blob)), append(contents, blobs[blob])
	}
	archive := tar.NewWriter(w)
	for i, content := range contents {
		if err := archive.WriteHeader(&tar.Header{Name: names[i], Mode: 0o644, Size: content.Size(), ModTime: time.Unix(0, 0)}); err != nil {
			return err
		}
		if _, err := io.Copy(archive, content); err != nil {
			return err
		}
	}
	return archive.Close()
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func blobPath(d digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, strings.Replace(d.String(), ":", "/", 1))
}
