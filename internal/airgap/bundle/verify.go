package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"atoll.dev/atoll/internal/airgap/oci"
)

const dockerListing = "manifest.json"

type verification struct {
	members map[string]member
	wanted  []ocispec.Platform
	// blamed are the files whose damage has been put down to an image.
	blamed   map[string]bool
	whole    []Image
	problems []error
}

// Verify reads all of an archive that a node can import, and returns the images that are whole. The error names all that
// is damaged or missing, and each image that lacks one of the wanted platforms.
func Verify(r io.Reader, wanted ...ocispec.Platform) ([]Image, error) {
	members, err := scan(r)
	if len(members) == 0 && err != nil {
		return nil, err
	}
	v := &verification{members: members, wanted: wanted, blamed: map[string]bool{}}
	if err != nil {
		v.problems = append(v.problems, err)
	}
	_, isLayout := members[ocispec.ImageLayoutFile]
	_, hasIndex := members[ocispec.ImageIndexFile]
	_, isDocker := members[dockerListing]
	switch {
	case isLayout && hasIndex:
		v.checkLayout()
	case isDocker:
		v.checkDocker()
	case err == nil:
		v.fail("its index.json and oci-layout, or its manifest.json, are missing: it is truncated, or no image archive")
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if members[name].damaged() && !v.blamed[name] {
			v.fail("%s is damaged", name)
		}
	}
	if len(v.whole)+len(v.problems) == 0 {
		v.fail("it names none of its images, so no node imports them; save them by name and tag")
	}
	return v.whole, errors.Join(v.problems...)
}

func (v *verification) fail(format string, args ...any) {
	v.problems = append(v.problems, fmt.Errorf(format, args...))
}

var errDamaged = errors.New("is damaged")

func (v *verification) file(name string) (member, error) {
	m, found := v.members[path.Clean(name)]
	switch {
	case !found:
		return m, oci.ErrAbsent
	case m.damaged():
		v.blamed[path.Clean(name)] = true
		return m, errDamaged
	}
	return m, nil
}

func (v *verification) read(part ocispec.Descriptor) ([]byte, error) {
	m, err := v.file(blobPath(part.Digest))
	if err == nil && m.size != part.Size {
		err = errDamaged
	}
	if errors.Is(err, errDamaged) {
		return nil, fmt.Errorf("it %w", err)
	}
	return m.document, err
}

func (v *verification) checkLayout() {
	var index ocispec.Index
	var layout ocispec.ImageLayout
	if json.Unmarshal(v.members[ocispec.ImageLayoutFile].document, &layout) != nil || layout.Version != ocispec.ImageLayoutVersion {
		v.fail("%s is damaged", ocispec.ImageLayoutFile)
	}
	if err := json.Unmarshal(v.members[ocispec.ImageIndexFile].document, &index); err != nil {
		v.fail("%s is damaged (%w)", ocispec.ImageIndexFile, err)
		return
	}
	for _, top := range index.Manifests {
		if name, named := oci.NameOf(top); named {
			before := len(v.problems)
			v.conclude(name.String(), top.Digest, v.checkImage(name.String(), top), before)
		}
	}
}

func (v *verification) checkImage(name string, top ocispec.Descriptor) (present []choice) {
	variants, err := oci.Variants(top, v.read)
	if err != nil {
		v.fail("%s: %w", name, err)
		return nil
	}
	promised := strings.Fields(top.Annotations[manifestsAnnotation])
	for _, variant := range variants {
		where := fmt.Sprintf("%s for %s", name, platforms.Format(variant.Platform))
		parts, err := variant.Parts(v.read)
		if errors.Is(err, oci.ErrAbsent) && len(variant.Indexes) > 0 && !slices.Contains(promised, variant.Manifest.Digest.String()) {
			continue
		} else if err != nil {
			v.fail("%s: %w", where, err)
		}
		for _, part := range parts {
			if _, err := v.read(part); errors.Is(err, errDamaged) {
				v.fail("%s: the part %s %w", where, part.Digest, errDamaged)
			} else if err != nil {
				v.fail("%s: the part %s %w", where, part.Digest, err)
			}
		}
		present = append(present, choice{variant, parts})
	}
	if len(present) == 0 {
		v.fail("%s: the manifests of all its platforms are missing", name)
	}
	return present
}

// conclude counts an image as whole if it has added no problems to those before.
func (v *verification) conclude(name string, top digest.Digest, present []choice, before int) {
	if len(v.problems) > before {
		return
	}
	image := describe(name, top, present)
	var variants []oci.Variant
	for _, c := range present {
		variants = append(variants, c.Variant)
	}
	for _, platform := range v.wanted {
		if _, found := oci.Best(variants, platform); !found && len(image.Platforms) > 0 {
			v.fail("%s is there for %s, and missing for %s", name, strings.Join(image.Platforms, ", "), platforms.Format(platform))
		}
	}
	v.whole = append(v.whole, image)
}

func (v *verification) checkDocker() {
	var listing []struct {
		Config           string
		RepoTags, Layers []string
	}
	if err := json.Unmarshal(v.members[dockerListing].document, &listing); err != nil {
		v.fail("%s is damaged (%w)", dockerListing, err)
		return
	}
	for _, saved := range listing {
		if len(saved.RepoTags) == 0 {
			continue
		}
		name, before := strings.Join(saved.RepoTags, ", "), len(v.problems)
		var config ocispec.Image
		m, err := v.file(saved.Config)
		if err == nil && (json.Unmarshal(m.document, &config) != nil || len(config.RootFS.DiffIDs) != len(saved.Layers)) {
			err = errDamaged
		}
		if err != nil {
			v.fail("%s: %s %w", name, saved.Config, err)
			continue
		}
		found := choice{Variant: oci.Variant{Platform: platforms.Normalize(config.Platform)}}
		for i, file := range saved.Layers {
			layer, err := v.file(file)
			if err == nil && layer.promised == "" && layer.sum != config.RootFS.DiffIDs[i] {
				err = errDamaged
			}
			if err != nil {
				v.fail("%s: %s %w", name, file, err)
			}
			found.parts = append(found.parts, ocispec.Descriptor{Size: layer.size})
		}
		v.conclude(name, m.sum, []choice{found}, before)
	}
}
