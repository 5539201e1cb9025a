package images

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"os"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Pause is the image that holds each pod's namespaces.
type Pause struct {
	// Name lies under localhost, so that no attempt to pull it ever leaves the host.
	Name    string
	program string
}

// NewPause describes the image that runs program.
func NewPause(program string) (Pause, error) {
	data, err := os.ReadFile(program)
	if err != nil {
		return Pause{}, err
	}
	return Pause{Name: "localhost/atoll/pause:" + digest.FromBytes(data).Encoded()[:12], program: program}, nil
}

// ensure imports the image unless containerd has it.
func (p Pause) ensure(ctx context.Context, client *containerd.Client, snapshotter string) error {
	if _, err := client.ImageService().Get(ctx, p.Name); !errdefs.IsNotFound(err) {
		return err
	}
	archive, err := p.archive()
	if err != nil {
		return err
	}
	_, err = load(ctx, client, snapshotter, bytes.NewReader(archive))
	return err
}

// archive returns the image as `docker save` would write it.
func (p Pause) archive() ([]byte, error) {
	program, err := os.ReadFile(p.program)
	if err != nil {
		return nil, err
	}
	layer, err := tarOf(file{"pause", program})
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(ocispec.Image{
		Platform: platforms.DefaultSpec(),
		Config:   ocispec.ImageConfig{User: "65535:65535", Entrypoint: []string{"/pause"}},
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	})
	if err != nil {
		return nil, err
	}
	manifest, err := json.Marshal([]struct {
		Config           string
		RepoTags, Layers []string
	}{{Config: "config.json", RepoTags: []string{p.Name}, Layers: []string{"layer.tar"}}})
	if err != nil {
		return nil, err
	}
	return tarOf(file{"layer.tar", layer}, file{"config.json", config}, file{"manifest.json", manifest})
}

type file struct {
	name string
	data []byte
}

func tarOf(files ...file) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.data)), ModTime: time.Unix(0, 0)}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
