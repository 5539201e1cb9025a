package airgap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap/bundle"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/airgap/needs"
)

// Covers checks that a kit has the charts and images that a declaration needs. It asks no server.
func Covers(ctx context.Context, k *kit.Kit, d *needs.Declaration) (notices []string, err error) {
	found, err := d.Find(ctx, func(_ context.Context, kitName string, source charts.Source) ([]byte, error) {
		part, has := k.Chart(kitName)
		if !has {
			return nil, fmt.Errorf("the kit lacks %s", source)
		}
		return k.ReadChart(part)
	})
	problems := []error{err}
	for _, image := range found.Images {
		var lacking []string
		for _, arch := range k.Archs() {
			if part, _ := k.ForArch(kit.Images, arch); !slices.Contains(part.Images, image.Name) {
				lacking = append(lacking, arch)
			}
		}
		switch {
		case len(lacking) == 0, slices.Contains(k.Excluded, image.Name):
		case len(lacking) == len(k.Archs()):
			problems = append(problems, fmt.Errorf("%s: the kit lacks the image %s", image.For, image.Name))
		default:
			notices = append(notices, fmt.Sprintf("the kit has %s, but not for %s; keep its pods off those nodes", image.Name, strings.Join(lacking, ", ")))
		}
	}
	return append(notices, alwaysPulled(found, k.Excluded)...), errors.Join(problems...)
}

// VerifyKit checks each part's digest, and then that nodes and controllers can use the parts.
func VerifyKit(ctx context.Context, k *kit.Kit) error {
	if err := k.Verify(ctx); err != nil {
		return err
	}
	var problems []error
	for _, part := range k.Parts {
		if err := verifyPart(k, part); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", part.Path, err))
		}
	}
	return errors.Join(problems...)
}

func verifyPart(k *kit.Kit, part kit.Part) error {
	switch part.Kind {
	case kit.Images:
		whole, err := bundle.Verify(k.Open(part), linux(part.Arch))
		for _, name := range part.Images {
			if err == nil && !slices.ContainsFunc(whole, func(image bundle.Image) bool { return image.Name == name }) {
				return fmt.Errorf("%s is missing", name)
			}
		}
		return err
	case kit.Chart, kit.Template:
		archive, err := k.ReadChart(part)
		if err == nil {
			_, err = charts.Load(archive)
		}
		return err
	}
	return nil
}
