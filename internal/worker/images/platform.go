package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"atoll.dev/atoll/internal/airgap/oci"
)

// targetFor returns what an image's names should point at on a platform, and fails if part of that is missing.
// It also links the parts, so that they live as long as the image does.
func targetFor(ctx context.Context, store content.Store, top ocispec.Descriptor, platform ocispec.Platform) (ocispec.Descriptor, error) {
	read := func(part ocispec.Descriptor) ([]byte, error) {
		data, err := content.ReadBlob(ctx, store, part)
		if errdefs.IsNotFound(err) {
			return nil, oci.ErrAbsent
		}
		return data, err
	}
	variants, err := oci.Variants(top, read)
	if err != nil {
		return top, asTruncation(err)
	}
	// An index lists all platforms, whichever of them the archive has.
	best, found := oci.Best(slices.DeleteFunc(variants, func(v oci.Variant) bool {
		_, err := store.Info(ctx, v.Manifest.Digest)
		return len(v.Indexes) > 0 && errdefs.IsNotFound(err)
	}), platform)
	if !found {
		return top, errOtherPlatform
	}
	parts, err := best.Parts(read)
	if err != nil {
		return top, asTruncation(err)
	}
	for _, part := range parts {
		if _, err := store.Info(ctx, part.Digest); errdefs.IsNotFound(err) {
			return top, fmt.Errorf("the part %s is missing: %w", part.Digest, io.ErrUnexpectedEOF)
		} else if err != nil {
			return top, err
		}
	}
	if err := link(ctx, store, append(slices.Clone(best.Indexes), best.Manifest), parts); err != nil {
		return top, err
	}
	// The runtime picks from an index by its own, stricter rule. Where that would miss, the names lead past the index.
	if picked, err := images.Config(ctx, store, top, platforms.Only(platform)); err != nil || picked.Digest != parts[0].Digest {
		return ocispec.Descriptor{MediaType: best.Manifest.MediaType, Digest: best.Manifest.Digest, Size: best.Manifest.Size}, nil
	}
	return top, nil
}

func asTruncation(err error) error {
	if errors.Is(err, oci.ErrAbsent) {
		return fmt.Errorf("%w: %w", err, io.ErrUnexpectedEOF)
	}
	return err
}

// link has each document on the way keep the next from garbage collection, and the last one the parts.
func link(ctx context.Context, store content.Store, way, parts []ocispec.Descriptor) error {
	for i, document := range way {
		kept := parts
		if i+1 < len(way) {
			kept = way[i+1 : i+2]
		}
		children := func(context.Context, ocispec.Descriptor) ([]ocispec.Descriptor, error) { return kept, nil }
		if _, err := images.SetChildrenLabels(store, children)(ctx, document); err != nil {
			return err
		}
	}
	return nil
}
