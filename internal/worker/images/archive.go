// Package images brings images into the node's containerd without a registry:
// the archives in the images directory, and the pause image from the payload.
package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"atoll.dev/atoll/internal/airgap/oci"
)

const (
	// Namespace is where the kubelet's images and containers live.
	Namespace = "k8s.io"
	// The kubelet's garbage collection spares images with this label.
	pinnedLabel, pinnedValue = "io.cri-containerd.pinned", "pinned"
)

// load imports an archive and returns the names of its images. No name is
// created or moved until the whole archive has proved complete.
func load(ctx context.Context, client *containerd.Client, snapshotter string, r io.Reader) ([]string, error) {
	ctx, release, err := withFreshLease(ctx, client)
	if err != nil {
		return nil, err
	}
	defer release()
	found, err := ingest(ctx, client.ContentStore(), r)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, image := range found {
		// A power cut must not leave a layer that looks unpacked and has empty files.
		sync := containerd.WithUnpackApplyOpts(diff.WithSyncFs(true))
		if err := containerd.NewImage(client, image).Unpack(ctx, snapshotter, sync); err != nil {
			return nil, fmt.Errorf("unpack %s: %w", image.Name, err)
		}
	}
	for _, image := range found {
		_, err := client.ImageService().Update(ctx, image, "target", "labels."+pinnedLabel)
		if errdefs.IsNotFound(err) {
			_, err = client.ImageService().Create(ctx, image)
		}
		if err != nil {
			return nil, fmt.Errorf("record %s: %w", image.Name, err)
		}
		names = append(names, image.Name)
	}
	return names, nil
}

// withFreshLease protects new content from garbage collection. It first drops what an
// interrupted import left, which containerd would resume with another archive's bytes.
func withFreshLease(ctx context.Context, client *containerd.Client) (context.Context, func(), error) {
	service, lease := client.LeasesService(), leases.Lease{ID: "atoll-import"}
	if err := service.Delete(ctx, lease, leases.SynchronousDelete); err != nil && !errdefs.IsNotFound(err) {
		return nil, nil, err
	}
	if _, err := service.Create(ctx, leases.WithID(lease.ID), leases.WithExpiration(24*time.Hour)); err != nil {
		return nil, nil, err
	}
	return leases.WithLease(ctx, lease.ID), func() { _ = service.Delete(ctx, lease, leases.SynchronousDelete) }, nil
}

func ingest(ctx context.Context, store content.Store, r io.Reader) ([]images.Image, error) {
	plain, err := compression.DecompressStream(r)
	if err != nil {
		return nil, err
	}
	defer func() { _ = plain.Close() }()
	root, err := archive.ImportIndex(ctx, store, plain)
	if err != nil {
		return nil, err
	}
	// A compressed stream's checksum comes after the end of the tar.
	if _, err := io.Copy(io.Discard, plain); err != nil {
		return nil, err
	}
	data, err := content.ReadBlob(ctx, store, root)
	if err != nil {
		return nil, err
	}
	var index ocispec.Index
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("read index.json: %w", err)
	}
	return named(ctx, store, index.Manifests)
}

var (
	errUnnamed       = errors.New("it names none of its images; save them by name and tag, such as docker.io/library/nginx:1")
	errOtherPlatform = errors.New("it holds no image for " + platforms.DefaultString() + "; make one for this architecture")
)

// named returns the images for this platform, by tag and by digest.
func named(ctx context.Context, store content.Store, manifests []ocispec.Descriptor) ([]images.Image, error) {
	var found []images.Image
	nothing := errUnnamed
	for _, top := range manifests {
		name, ok := oci.NameOf(top)
		if !ok {
			continue
		}
		target, err := targetFor(ctx, store, top, platforms.DefaultSpec())
		if errors.Is(err, errOtherPlatform) {
			nothing = err
			continue
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		names := []string{name.Name() + "@" + top.Digest.String()}
		if tagged, ok := name.(reference.Tagged); ok {
			names = append(names, name.Name()+":"+tagged.Tag())
		}
		for _, name := range names {
			found = append(found, images.Image{Name: name, Target: target, Labels: map[string]string{pinnedLabel: pinnedValue}})
		}
	}
	if len(found) == 0 {
		return nil, nothing
	}
	return found, nil
}
