// Package oci reads image names and manifests. Making a bundle, verifying it and importing it
// all choose an image's platform here, so that they agree.
package oci

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// DocumentLimit bounds an index, a manifest or a config, which are read into memory.
const DocumentLimit = 8 << 20

// ErrAbsent is what a Reader returns for a part that it lacks.
var ErrAbsent = errors.New("is missing")

// Reader returns the content of an index, a manifest or a config.
type Reader func(ocispec.Descriptor) ([]byte, error)

// Variant is an image for one platform.
type Variant struct {
	Platform ocispec.Platform
	// Indexes lead from the name to Manifest.
	Indexes  []ocispec.Descriptor
	Manifest ocispec.Descriptor
}

// Variants lists what a name stands for. It passes over absent parts of an index, as archives leave platforms out.
func Variants(top ocispec.Descriptor, read Reader) ([]Variant, error) {
	return below(nil, top, read, new(entryLimit))
}

// entryLimit bounds the walk, as a few small indexes that list each other many times make billions of entries.
const entryLimit = 1000

func below(indexes []ocispec.Descriptor, part ocispec.Descriptor, read Reader, left *int) ([]Variant, error) {
	switch *left--; {
	case *left < 0:
		return nil, fmt.Errorf("its indexes have more than %d entries; build or push it again", entryLimit)
	case images.IsManifestType(part.MediaType):
		platform, err := platformOf(part, read)
		return []Variant{{platforms.Normalize(platform), indexes, part}}, err
	case !images.IsIndexType(part.MediaType) && len(indexes) > 0:
		return nil, nil
	case !images.IsIndexType(part.MediaType):
		return nil, fmt.Errorf("it is of the type %q, which containerd cannot run; build or push it again with a current tool", part.MediaType)
	}
	index, err := decode[ocispec.Index](part, read)
	if err != nil {
		return nil, err
	}
	var all []Variant
	for _, child := range index.Manifests {
		found, err := below(append(slices.Clip(indexes), part), child, read, left)
		if errors.Is(err, ErrAbsent) {
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// artifact stands in for the platform of what has none.
var artifact = ocispec.Platform{OS: "any", Architecture: "any"}

func platformOf(part ocispec.Descriptor, read Reader) (ocispec.Platform, error) {
	if part.Platform != nil {
		return *part.Platform, nil
	}
	manifest, err := decode[ocispec.Manifest](part, read)
	if err != nil || !images.IsConfigType(manifest.Config.MediaType) {
		return artifact, err
	}
	return decode[ocispec.Platform](manifest.Config, read)
}

// Runs reports whether the variant is an image, and not some other artifact.
func (v Variant) Runs() bool { return v.Platform.OS != artifact.OS }

// Parts returns the config, and then the layers.
func (v Variant) Parts(read Reader) ([]ocispec.Descriptor, error) {
	manifest, err := decode[ocispec.Manifest](v.Manifest, read)
	if err != nil {
		return nil, err
	}
	parts := append([]ocispec.Descriptor{manifest.Config}, manifest.Layers...)
	for _, part := range parts {
		if part.Digest.Validate() != nil || part.Size < 0 {
			return nil, fmt.Errorf("the manifest %s has a part without a valid digest and size", v.Manifest.Digest)
		}
	}
	return parts, nil
}

func decode[T any](part ocispec.Descriptor, read Reader) (document T, err error) {
	if part.Digest.Validate() != nil || part.Size > DocumentLimit {
		return document, fmt.Errorf("the part %q has no valid digest, or is too large for a manifest", part.Digest)
	}
	data, err := read(part)
	if err == nil {
		err = json.Unmarshal(data, &document)
	}
	if err != nil {
		return document, fmt.Errorf("the part %s %w", part.Digest, asPredicate(err))
	}
	return document, nil
}

func asPredicate(err error) error {
	if errors.Is(err, ErrAbsent) {
		return err
	}
	return fmt.Errorf("cannot be read: %w", err)
}

// Best picks the variant to run on a platform. Matching is loose: an image for another level of the architecture,
// such as amd64/v3, is better than none, and than one for its 32-bit predecessor.
func Best(variants []Variant, want ocispec.Platform) (Variant, bool) {
	want = platforms.Normalize(want)
	safe := platforms.Only(want)
	const sameAndSafe, same, predecessor, unfit = 0, 1, 2, 3
	class := func(v Variant) int {
		switch native := v.Platform.OS == want.OS && v.Platform.Architecture == want.Architecture; {
		case native && safe.Match(v.Platform):
			return sameAndSafe
		case native:
			return same
		case safe.Match(v.Platform):
			return predecessor
		}
		return unfit
	}
	if len(variants) == 0 {
		return Variant{}, false
	}
	best := slices.MinFunc(variants, func(a, b Variant) int {
		switch {
		case class(a) != class(b):
			return class(a) - class(b)
		case class(a) == same:
			return cmp.Compare(a.Platform.Variant, b.Platform.Variant)
		case safe.Less(b.Platform, a.Platform):
			return 1
		case safe.Less(a.Platform, b.Platform):
			return -1
		}
		return 0
	})
	return best, class(best) != unfit
}

// Platforms names those of the variants, but for the attestations that builders put beside them.
func Platforms(variants []Variant) []string {
	var names []string
	for _, v := range variants {
		if v.Runs() && v.Platform.OS != "unknown" {
			names = append(names, platforms.Format(v.Platform))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
