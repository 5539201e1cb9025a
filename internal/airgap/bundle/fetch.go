// Package bundle makes and verifies the image archives that nodes import.
package bundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"atoll.dev/atoll/internal/airgap/oci"
	"atoll.dev/atoll/internal/airgap/registry"
	"atoll.dev/atoll/internal/host/spool"
)

// Reporter shows a fetch. Its methods are called from many goroutines.
type Reporter interface {
	Notice(text string)
	// Found tells of an image, once all of them are known to be there.
	Found(Image)
	// Fetched tells how many of the layers' bytes have arrived.
	Fetched(done, total int64)
}

// Request says what to fetch.
type Request struct {
	Names     []string
	Platforms []ocispec.Platform
	// Repository is asked for each image before the image's own registry, as nodes do.
	Repository string
	// SpoolDir needs room for all layers.
	SpoolDir string
}

// Image describes one that an archive holds.
type Image struct {
	Name      string
	Digest    digest.Digest
	Platforms []string
	Size      int64
}

// Set is images that have been fetched. Close frees their space.
type Set struct {
	entries []*entry
	spool   *spool.File
	offsets map[digest.Digest]int64
}

type entry struct {
	name reference.Named
	// tags are the full names of those that were given beside its digest.
	tags []string
	top  ocispec.Descriptor
	from registry.Repository
	// documents are the indexes and manifests that were read.
	documents map[digest.Digest][]byte
	// chosen is by the platform that was asked for.
	chosen map[string]choice
}

type choice struct {
	oci.Variant
	parts []ocispec.Descriptor
}

// Fetch finds all images before it downloads any, and names every one that it cannot find.
func Fetch(ctx context.Context, client *registry.Client, r Request, report Reporter) (*Set, error) {
	byName := map[string]*entry{}
	var problems []error
	for _, text := range r.Names {
		if name, err := oci.FullName(text); err != nil {
			problems = append(problems, err)
		} else if byName[name.String()] == nil {
			byName[name.String()] = &entry{name: name, chosen: map[string]choice{}}
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	keepTags(byName, r.Names)
	s := &Set{}
	var group errgroup.Group
	group.SetLimit(client.Concurrency)
	problems = make([]error, len(byName))
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		s.entries = append(s.entries, byName[name])
		group.Go(func() error {
			if err := byName[name].resolve(ctx, client, r, report); err != nil {
				problems[i] = fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	if err := errors.Join(group.Wait(), errors.Join(problems...)); err != nil {
		return nil, err
	}
	for _, e := range s.entries {
		report.Found(e.describe(r.Platforms))
	}
	if err := s.download(ctx, r, client.Concurrency, report); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// keepTags has name:tag@digest also go by its tag, unless that is asked for by itself or with another digest.
func keepTags(byName map[string]*entry, names []string) {
	pinned := map[string][]*entry{}
	for _, text := range names {
		before, _, hasDigest := strings.Cut(text, "@")
		tag, err := reference.ParseNormalizedNamed(before)
		if hasDigest && err == nil && !reference.IsNameOnly(tag) && byName[tag.String()] == nil {
			name, _ := oci.FullName(text) // Fetch has checked it.
			pinned[tag.String()] = append(pinned[tag.String()], byName[name.String()])
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(pinned)) {
		if entries := slices.Compact(pinned[tag]); len(entries) == 1 {
			entries[0].tags = append(entries[0].tags, tag)
		}
	}
}

// Close frees the space of the layers.
func (s *Set) Close() { s.spool.Discard() }

func (e *entry) resolve(ctx context.Context, client *registry.Client, r Request, report Reporter) error {
	repository := strings.TrimSuffix(r.Repository, "/")
	if repository == "" || strings.HasPrefix(e.name.String(), repository+"/") {
		return e.resolveAt(ctx, client, e.name, r.Platforms, report)
	}
	moved, err := reference.Parse(repository + strings.TrimPrefix(e.name.String(), reference.Domain(e.name)))
	if err != nil {
		return err
	}
	first := e.resolveAt(ctx, client, moved.(reference.Named), r.Platforms, report)
	if first == nil {
		return nil
	}
	if err := e.resolveAt(ctx, client, e.name, r.Platforms, report); err != nil {
		return fmt.Errorf("%w\n  and as %s: %w", err, moved, first)
	}
	if !errors.Is(first, registry.ErrNotFound) {
		report.Notice(fmt.Sprintf("%s comes from its own registry, since %s failed: %v", e.name, moved, first))
	}
	return nil
}

func (e *entry) resolveAt(ctx context.Context, client *registry.Client, place reference.Named, wanted []ocispec.Platform, report Reporter) error {
	from, top, content, err := client.Resolve(ctx, place)
	if err != nil {
		return err
	}
	e.from, e.top, e.documents = from, top, map[digest.Digest][]byte{top.Digest: content}
	read := func(part ocispec.Descriptor) ([]byte, error) { return e.read(ctx, part) }
	variants, err := oci.Variants(top, read)
	if err != nil {
		return err
	}
	clear(e.chosen)
	var lacking []string
	for _, platform := range wanted {
		best, found := oci.Best(variants, platform)
		if !found && (len(variants) != 1 || variants[0].Runs()) {
			lacking = append(lacking, platforms.Format(platform))
			continue
		}
		parts, err := best.Parts(read)
		if err != nil {
			return err
		}
		e.chosen[platforms.Format(platform)] = choice{best, parts}
	}
	if len(lacking) == 0 {
		return nil
	}
	lack := fmt.Sprintf("exists for %s, and not for %s", strings.Join(oci.Platforms(variants), ", "), strings.Join(lacking, ", "))
	if len(e.chosen) == 0 {
		return errors.New("it " + lack + "; choose another image or platform")
	}
	report.Notice(e.name.String() + " " + lack + "; keep its pods off those nodes")
	return nil
}

func (e *entry) read(ctx context.Context, part ocispec.Descriptor) (content []byte, err error) {
	if !images.IsIndexType(part.MediaType) && !images.IsManifestType(part.MediaType) {
		var config bytes.Buffer
		err := e.from.Copy(ctx, &config, part)
		return config.Bytes(), err
	}
	if e.documents[part.Digest] == nil {
		e.documents[part.Digest], err = e.from.Manifest(ctx, part.Digest)
	}
	return e.documents[part.Digest], err
}

// choices returns each of the variants that serve the platforms once, in an order that does not depend on theirs.
func (e *entry) choices(wanted []ocispec.Platform) []choice {
	var found []choice
	for _, platform := range wanted {
		if c, has := e.chosen[platforms.Format(platform)]; has {
			found = append(found, c)
		}
	}
	slices.SortFunc(found, func(a, b choice) int { return strings.Compare(a.Manifest.Digest.String(), b.Manifest.Digest.String()) })
	return slices.CompactFunc(found, func(a, b choice) bool { return a.Manifest.Digest == b.Manifest.Digest })
}

func (e *entry) describe(wanted []ocispec.Platform) Image {
	return describe(e.name.String(), e.top.Digest, e.choices(wanted))
}

func describe(name string, top digest.Digest, choices []choice) Image {
	image := Image{Name: name, Digest: top}
	var variants []oci.Variant
	for _, c := range choices {
		variants = append(variants, c.Variant)
		for _, part := range c.parts {
			image.Size += part.Size
		}
	}
	image.Platforms = oci.Platforms(variants)
	return image
}

// Images describes those that exist for any of the platforms.
func (s *Set) Images(wanted ...ocispec.Platform) []Image {
	var all []Image
	for _, e := range s.entries {
		if len(e.choices(wanted)) > 0 {
			all = append(all, e.describe(wanted))
		}
	}
	return all
}
