package airgapcmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"atoll.dev/atoll/internal/airgap/bundle"
	"atoll.dev/atoll/internal/airgap/registry"
)

func newBundleArtifacts() *cobra.Command {
	var declared declarationFlags
	var servers registryFlags
	var platforms []string
	var out output
	cmd := &cobra.Command{
		Use:   "bundle-artifacts [NAME...]",
		Short: "Fetch images into one archive for a node's images directory",
		Long: "Fetch images into one OCI archive, for <data-dir>/images. Without arguments it reads one name a line from\n" +
			"standard input. The same images always give the same bytes.",
		Example: "  atoll airgap bundle-artifacts --platform linux/amd64,linux/arm64 -o apps.tar registry.example.com/app:1",
		RunE: interruptible(func(ctx context.Context, cmd *cobra.Command, names []string) error {
			wanted, platformErr := parsePlatforms(platforms)
			client, clientErr := registry.New(servers.Options)
			err := errors.Join(platformErr, clientErr, out.check(cmd))
			if err == nil && len(wanted) == 0 {
				err = errors.New("--platform is empty; write one such as linux/amd64")
			} else if err == nil && len(names) == 0 && slices.Contains(declared.configs, "-") {
				err = errors.New("-c and the names cannot both come from standard input; give the names as arguments")
			} else if err == nil && len(names) == 0 {
				names, err = readNames(cmd.InOrStdin())
			}
			if err != nil {
				return err
			}
			d, err := declared.load(cmd)
			if err != nil {
				return err
			}
			shown := newProgress(cmd)
			defer shown.end()
			set, err := bundle.Fetch(ctx, client, bundle.Request{Names: names, Platforms: wanted, Repository: d.Config.Spec.Images.Repository, SpoolDir: out.spoolDir()}, shown)
			if err != nil {
				return err
			}
			defer set.Close()
			return out.write(ctx, cmd, shown, func(w io.Writer) error { return set.Write(w, wanted...) })
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&out.path, "output", "o", "-", "the archive to write, or - for standard output")
	flags.StringSliceVar(&platforms, "platform", []string{"linux/" + runtime.GOARCH}, "platform to fetch; repeatable")
	declared.registerConfig(flags, "k0s.yaml or k0sctl.yaml whose spec.images.repository is asked first")
	servers.register(flags)
	servers.registerConcurrency(flags)
	return cmd
}

// readNames passes over blank lines and comments.
func readNames(stdin io.Reader) ([]string, error) {
	const advice = "give them as arguments, or one a line on standard input"
	if isTerminal(stdin) {
		return nil, errors.New("no image was named; " + advice)
	}
	var names []string
	lines := bufio.NewScanner(transform.NewReader(stdin, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	for lines.Scan() {
		line, _, _ := strings.Cut(lines.Text(), "#")
		names = append(names, strings.Fields(line)...)
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("cannot read the names (%w); %s", err, advice)
	}
	if len(names) == 0 {
		return nil, errors.New("no image was named, and atoll itself needs no bundle; for your own images, " + advice)
	}
	return names, nil
}
