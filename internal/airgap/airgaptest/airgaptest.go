// Package airgaptest makes small registries, charts and executables for tests.
package airgaptest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"atoll.dev/atoll/internal/host/hosttest"
)

// Registry is an in-memory one on the loopback address, without TLS.
type Registry struct {
	// Host is its host:port.
	Host   string
	Server *httptest.Server
}

// NewRegistry starts one. intercept may be nil; it reports whether it has answered a request itself.
func NewRegistry(t *testing.T, intercept func(http.ResponseWriter, *http.Request) bool) Registry {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			inner.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return Registry{strings.TrimPrefix(server.URL, "http://"), server}
}

// Push stores an image or index under a name such as app:1, and returns its full name.
func (r Registry) Push(t *testing.T, as string, content remote.Taggable) string {
	t.Helper()
	reference, err := name.ParseReference(r.Host + "/" + as)
	hosttest.Must(t, err)
	hosttest.Must(t, remote.Push(reference, content))
	return r.Host + "/" + as
}

// Layer is the content of the one layer of an Image.
func Layer(label, platform string) string { return "the layer of " + label + " for " + platform }

// Image returns one that does not run. The same arguments give the same digest.
func Image(t *testing.T, label, platform string) v1.Image {
	t.Helper()
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer([]byte(Layer(label, platform)), types.DockerUncompressedLayer))
	hosttest.Must(t, err)
	return For(t, image, platform)
}

// For returns an image that claims to be for a platform.
func For(t *testing.T, image v1.Image, platform string) v1.Image {
	t.Helper()
	parsed, err := v1.ParsePlatform(platform)
	hosttest.Must(t, err)
	config, err := image.ConfigFile()
	hosttest.Must(t, err)
	config = config.DeepCopy()
	config.OS, config.Architecture, config.Variant = parsed.OS, parsed.Architecture, parsed.Variant
	image, err = mutate.ConfigFile(image, config)
	hosttest.Must(t, err)
	return image
}

// Index lists images with their platforms.
func Index(t *testing.T, images ...v1.Image) v1.ImageIndex {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		hosttest.Must(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index
}

// Files writes files below a new directory, which it returns.
func Files(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		hosttest.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		hosttest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

// Executable returns a few hundred bytes that do not run, with the notes that Go's linker would leave in a program.
func Executable(mainPackage, arch, kubernetes string) []byte {
	info := debug.BuildInfo{
		Path: mainPackage, Deps: []*debug.Module{{Path: "k8s.io/kubernetes", Version: kubernetes}},
		Settings: []debug.BuildSetting{{Key: "GOARCH", Value: arch}},
	}
	const inlineStrings, notesAt = 2, 128
	sentinel := strings.Repeat("\x00", 16)
	notes := append([]byte("\xff Go buildinf:\x08"), inlineStrings)
	notes = append(notes, sentinel...)
	for _, text := range []string{"go1.26", sentinel + info.String() + sentinel} {
		notes = append(binary.AppendUvarint(notes, uint64(len(text))), text...)
	}
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_W), Off: notesAt, Vaddr: notesAt, Filesz: uint64(len(notes)), Memsz: uint64(len(notes))}
	var file bytes.Buffer
	_, _ = binary.Write(&file, binary.LittleEndian, header), binary.Write(&file, binary.LittleEndian, segment) // A buffer takes all.
	file.Write(make([]byte, notesAt-file.Len()))
	return append(file.Bytes(), notes...)
}

// Release is Executable for a version of atoll, such as v1.37.2+atoll.1.
func Release(arch, version string) []byte {
	kubernetes, release, _ := strings.Cut(version, "+atoll.")
	return append(Executable("atoll.dev/atoll/cmd/atoll", arch, kubernetes), "atoll.release="+release+";"...)
}

// Atoll is Executable for atoll.
func Atoll(arch string) []byte { return Executable("atoll.dev/atoll/cmd/atoll", arch, "v1.37.2") }
