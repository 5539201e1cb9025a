package images

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/content"
	containerdimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/containerd/v2/plugins/content/local"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(t *testing.T, name string) Image {
	t.Helper()
	files := tree{}
	files.file("/etc/name", 0o644, []byte(name))
	files.symlink("/link", "etc/name")
	image, err := files.image(name, v1.Config{})
	must(t, err)
	return image
}

// importedNames returns the names of the images that containerd finds whole in an archive.
func importedNames(t *testing.T, packed *bytes.Buffer) []string {
	t.Helper()
	store, err := local.NewStore(t.TempDir())
	must(t, err)
	plain, err := compression.DecompressStream(packed)
	must(t, err)
	defer plain.Close()
	top, err := archive.ImportIndex(t.Context(), store, plain)
	must(t, err)
	encoded, err := content.ReadBlob(t.Context(), store, top)
	must(t, err)
	index, err := v1.ParseIndexManifest(bytes.NewReader(encoded))
	must(t, err)
	manifests, err := containerdimages.Children(t.Context(), store, top)
	must(t, err)
	var names []string
	for i, manifest := range manifests {
		_, _, _, missing, err := containerdimages.Check(t.Context(), store, manifest, nil)
		if err != nil || len(missing) > 0 {
			t.Errorf("missing %v: %v", missing, err)
		}
		names = append(names, index.Manifests[i].Annotations[containerdimages.AnnotationImageName])
	}
	slices.Sort(names)
	return names
}

func TestContainerdImportsEveryKindOfArchive(t *testing.T) {
	names := []string{"atoll.test/a:1", "atoll.test/b:2"}
	kinds := map[Compression]compression.Compression{Plain: compression.Uncompressed, Gzip: compression.Gzip, Zstd: compression.Zstd}
	for _, format := range []Format{OCI, Docker} {
		for kind, detected := range kinds {
			t.Run(string(format)+"/"+string(kind), func(t *testing.T) {
				var packed bytes.Buffer
				must(t, Write(&packed, format, kind, sample(t, names[0]), sample(t, names[1])))
				if got := compression.DetectCompression(packed.Bytes()); got != detected {
					t.Errorf("got compression %v, want %v", got, detected)
				}
				if got := importedNames(t, &packed); !slices.Equal(got, names) {
					t.Errorf("got %q, want %q", got, names)
				}
			})
		}
	}
}

func TestArchivesAreReproducible(t *testing.T) {
	var first, second bytes.Buffer
	must(t, Write(&first, OCI, Plain, sample(t, "atoll.test/a:1")))
	must(t, Write(&second, OCI, Plain, sample(t, "atoll.test/a:1")))
	if !bytes.Equal(first.Bytes(), second.Bytes()) {
		t.Error("the same files gave two different archives")
	}
}

func TestFromProgramStartsTheProgram(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	image, err := FromProgram("atoll.test/self:1", self)
	must(t, err)
	config, err := image.content.ConfigFile()
	must(t, err)
	if want := []string{"/" + filepath.Base(self)}; !slices.Equal(config.Config.Entrypoint, want) {
		t.Errorf("got entry point %q, want %q", config.Config.Entrypoint, want)
	}
}

func TestFromProgramRefusesWhatCouldNotStart(t *testing.T) {
	for path, want := range map[string]string{"/bin/ls": "is not static", "nginx.conf": "is not an executable"} {
		if _, err := FromProgram("atoll.test/a:1", path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
