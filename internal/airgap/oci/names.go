package oci

import (
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// FullName returns the name under which a node looks an image up: with its registry, and with a digest or else a tag.
func FullName(image string) (reference.Named, error) {
	name, err := reference.ParseDockerRef(image)
	switch {
	case err == nil:
		return name, nil
	case strings.Contains(image, "@") && !strings.Contains(image, "@sha"):
		return nil, errors.New("an image's name holds what looks like a login; write it without, like registry.example.com/app:1")
	}
	return nil, fmt.Errorf("%.200q is not an image's name (%w); write one like registry.example.com/app:1", image, err)
}

// NameOf returns the name that an archive's index gives one of its entries.
func NameOf(entry ocispec.Descriptor) (reference.Named, bool) {
	text := entry.Annotations[images.AnnotationImageName]
	// The standard annotation may hold a bare tag, which names no repository.
	if ref := entry.Annotations[ocispec.AnnotationRefName]; text == "" && strings.ContainsAny(ref, "/:") {
		text = ref
	}
	name, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return nil, false
	}
	return reference.TagNameOnly(name), true
}
