package images

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"atoll.dev/atoll/internal/host/durable"
)

// Format is the layout of an archive.
type Format string

// The formats: an OCI image layout in a tar file, what docker save writes, and a layout that an older Docker loads too.
const (
	OCI    Format = "oci"
	Docker Format = "docker"
	Both   Format = "both"
)

// Compression is applied to an archive as a whole.
type Compression string

// The compressions.
const (
	Plain Compression = "plain"
	Gzip  Compression = "gzip"
	Zstd  Compression = "zstd"
)

// WriteFile writes the images as one archive, which appears at path only when it is whole.
func WriteFile(path string, format Format, compression Compression, images ...Image) error {
	var archive bytes.Buffer
	if err := Write(&archive, format, compression, images...); err != nil {
		return err
	}
	return durable.Copy(path, &archive, 0o644)
}

// Write writes the images to w as one archive.
func Write(w io.Writer, format Format, compression Compression, images ...Image) error {
	switch compression {
	case Plain:
		return format.write(w, images)
	case Gzip:
		compressor := gzip.NewWriter(w)
		return errors.Join(format.write(compressor, images), compressor.Close())
	case Zstd:
		compressor, err := zstd.NewWriter(w)
		if err != nil {
			return err
		}
		return errors.Join(format.write(compressor, images), compressor.Close())
	default:
		return fmt.Errorf("unknown compression %q: use %s, %s or %s", compression, Plain, Gzip, Zstd)
	}
}

func (f Format) write(w io.Writer, images []Image) error {
	switch f {
	case OCI, Both:
		return writeOCI(w, images, f == Both)
	case Docker:
		byTag := map[name.Tag]v1.Image{}
		for _, image := range images {
			byTag[image.tag] = image.content
		}
		return tarball.MultiWrite(byTag, w)
	default:
		return fmt.Errorf("unknown format %q: use %s, %s or %s", f, OCI, Docker, Both)
	}
}

func writeOCI(w io.Writer, images []Image, forDocker bool) error {
	layout := tree{}
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, image := range images {
		if err := addBlobs(layout, image.content); err != nil {
			return err
		}
		descriptor, err := partial.Descriptor(image.content)
		if err != nil {
			return err
		}
		descriptor.ArtifactType = ""
		descriptor.Annotations = map[string]string{
			"io.containerd.image.name":          image.tag.String(),
			"org.opencontainers.image.ref.name": image.tag.TagStr(),
		}
		index.Manifests = append(index.Manifests, *descriptor)
	}
	encoded, err := json.Marshal(index)
	if err != nil {
		return err
	}
	layout.file("/index.json", 0o644, encoded)
	if forDocker {
		listing, err := dockerListing(images)
		if err != nil {
			return err
		}
		layout.file("/manifest.json", 0o644, listing)
	}
	layout.file("/oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`))
	return layout.writeTar(w)
}

func dockerListing(images []Image) ([]byte, error) {
	var listing tarball.Manifest
	for _, image := range images {
		manifest, err := image.content.Manifest()
		if err != nil {
			return nil, err
		}
		entry := tarball.Descriptor{Config: "blobs/sha256/" + manifest.Config.Digest.Hex, RepoTags: []string{image.tag.String()}}
		for _, layer := range manifest.Layers {
			entry.Layers = append(entry.Layers, "blobs/sha256/"+layer.Digest.Hex)
		}
		listing = append(listing, entry)
	}
	return json.Marshal(listing)
}

func addBlobs(layout tree, image v1.Image) error {
	manifest, manifestErr := image.RawManifest()
	config, configErr := image.RawConfigFile()
	layers, layersErr := image.Layers()
	if err := errors.Join(manifestErr, configErr, layersErr); err != nil {
		return err
	}
	blobs := [][]byte{manifest, config}
	for _, layer := range layers {
		compressed, err := layer.Compressed()
		if err != nil {
			return err
		}
		blob, err := io.ReadAll(compressed)
		if err := errors.Join(err, compressed.Close()); err != nil {
			return err
		}
		blobs = append(blobs, blob)
	}
	for _, blob := range blobs {
		layout.file(fmt.Sprintf("/blobs/sha256/%x", sha256.Sum256(blob)), 0o644, blob)
	}
	return nil
}
