// Package images builds container images from local files, so that the tests and the sample need no registry.
package images

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image is a named image of one layer. The same files always give the same digest.
type Image struct {
	tag     name.Tag
	content v1.Image
}

// FromProgram returns an image that holds only a static executable, in its root and as its entry point.
// It takes a file and not a Go package because its callers may run as root, where nothing is compiled.
func FromProgram(imageName, executable string) (Image, error) {
	content, err := os.ReadFile(executable)
	if err != nil {
		return Image{}, err
	}
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return Image{}, fmt.Errorf("%s is not an executable: %w", executable, err)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return Image{}, fmt.Errorf("%s is not static: build it with CGO_ENABLED=0", executable)
	}
	entrypoint := "/" + filepath.Base(executable)
	files := tree{}
	files.file(entrypoint, 0o755, content)
	files.dir("/tmp", 0o1777)
	return files.image(imageName, v1.Config{Entrypoint: []string{entrypoint}})
}

// A tree is an image's files by absolute path.
type tree map[string]entry

type entry struct {
	header  tar.Header
	content []byte
}

func (t tree) file(at string, mode int64, content []byte) {
	t.add(at, tar.Header{Typeflag: tar.TypeReg, Mode: mode}, content)
}

func (t tree) dir(at string, mode int64) {
	t.add(at, tar.Header{Typeflag: tar.TypeDir, Mode: mode}, nil)
}

func (t tree) symlink(at, target string) {
	t.add(at, tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: target}, nil)
}

func (t tree) add(at string, header tar.Header, content []byte) {
	parent := path.Dir(at)
	if _, exists := t[parent]; !exists && parent != "/" {
		t.dir(parent, 0o755)
	}
	header.Name, header.Size = at[1:], int64(len(content))
	t[at] = entry{header, content}
}

func (t tree) writeTar(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, at := range slices.Sorted(maps.Keys(t)) {
		e := t[at]
		if err := archive.WriteHeader(&e.header); err != nil {
			return err
		}
		if _, err := archive.Write(e.content); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (t tree) image(imageName string, config v1.Config) (Image, error) {
	return t.imageFor(v1.Platform{Architecture: runtime.GOARCH}, imageName, config)
}

func (t tree) imageFor(platform v1.Platform, imageName string, config v1.Config) (Image, error) {
	tag, err := name.NewTag(imageName, name.StrictValidation)
	if err != nil {
		return Image{}, fmt.Errorf("image name %q: %w", imageName, err)
	}
	var files bytes.Buffer
	if err := t.writeTar(&files); err != nil {
		return Image{}, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return Image{}, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: platform.Architecture, Variant: platform.Variant, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return Image{}, err
	}
	content, err := mutate.AppendLayers(base, layer)
	return Image{tag, content}, err
}
