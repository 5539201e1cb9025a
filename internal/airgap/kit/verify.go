package kit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// Verify reads the whole kit, and names each part that is damaged or missing.
func (k *Kit) Verify(ctx context.Context) error {
	var problems []error
	listed := map[string]bool{contentsName: true, checksumName: true}
	for _, part := range k.Parts {
		listed[part.Path] = true
		if err := k.verifyPart(ctx, part); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			problems = append(problems, fmt.Errorf("%s %w", part.Path, err))
		}
	}
	for name := range k.places {
		if !listed[name] {
			problems = append(problems, fmt.Errorf("%q is in it, but not in its list of contents", name))
		}
	}
	if len(problems) == 0 && k.size < k.end {
		return errors.New("its last bytes are cut off")
	}
	return errors.Join(problems...)
}

func (k *Kit) verifyPart(ctx context.Context, part Part) error {
	content, sum := k.Open(part), &measure{Hash: sha256.New()}
	switch {
	case k.places[part.Path] == nil:
		return errors.New("is missing")
	case content.Size() < part.Size:
		return fmt.Errorf("is truncated, to %d of its %d bytes", content.Size(), part.Size)
	}
	for ctx.Err() == nil && sum.size < content.Size() {
		if _, err := io.CopyN(sum, content, min(content.Size()-sum.size, 16<<20)); err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		}
	}
	if sum.hex() != part.SHA256 || sum.size != part.Size {
		return errors.New("is damaged")
	}
	if part.Kind == Executable {
		if build, err := k.Identify(part); err != nil || build.Arch != part.Arch || build.Kubernetes != k.Kubernetes {
			return fmt.Errorf("is not atoll for %s with Kubernetes %s", part.Arch, k.Kubernetes)
		}
	}
	return nil
}
