package airgapcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/airgap"
	"atoll.dev/atoll/internal/airgap/bundle"
	"atoll.dev/atoll/internal/airgap/kit"
)

func newVerify() *cobra.Command {
	var platforms []string
	cmd := &cobra.Command{
		Use:   "verify BUNDLE...",
		Short: "Check an image archive or a kit, and list what it holds",
		Long:  "Read all of an image archive or a kit, list what it holds, and name what is damaged or missing. It asks no server.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the file to check, as in `atoll airgap verify site.kit`")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, files []string) error {
			wanted, err := parsePlatforms(platforms)
			if err != nil {
				return err
			}
			for _, file := range files {
				err = errors.Join(err, verify(cmd.Context(), cmd.OutOrStdout(), file, wanted))
			}
			return err
		},
	}
	cmd.Flags().StringSliceVar(&platforms, "platform", nil, "fail unless it serves this platform; repeatable")
	return cmd
}

func verify(ctx context.Context, out io.Writer, path string, wanted []ocispec.Platform) error {
	k, err := kit.Open(path)
	switch {
	case errors.Is(err, kit.ErrNotKit):
		err = verifyBundle(out, path, wanted)
	case err != nil:
		return err
	default:
		defer k.Close()
		err = verifyKit(ctx, out, k, wanted)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be used; copy or make it again:\n  %s", path, strings.ReplaceAll(err.Error(), "\n", "\n  "))
	}
	fmt.Fprintln(out, path, "is whole.")
	return nil
}

func verifyBundle(out io.Writer, path string, wanted []ocispec.Platform) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	whole, err := bundle.Verify(file, wanted...)
	for _, image := range whole {
		fmt.Fprintln(out, imageLine(image))
	}
	return err
}

func verifyKit(ctx context.Context, out io.Writer, k *kit.Kit, wanted []ocispec.Platform) error {
	fmt.Fprintf(out, "A kit of format %d, with Kubernetes %s\n", k.Format, k.Kubernetes)
	for _, part := range k.Parts {
		fmt.Fprintln(out, partLine(part))
		for _, image := range part.Images {
			fmt.Fprintln(out, "  "+image)
		}
	}
	for _, image := range k.Excluded {
		fmt.Fprintln(out, "left out:", image)
	}
	err := airgap.VerifyKit(ctx, k)
	for _, platform := range wanted {
		if !slices.Contains(k.Archs(), platform.Architecture) {
			err = errors.Join(err, fmt.Errorf("the executable and the images for %s are missing", platform.Architecture))
		}
	}
	return err
}
