// Package airgapcmd holds `atoll airgap`.
package airgapcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"atoll.dev/atoll/internal/airgap/registry"
)

// New returns the command.
func New() *cobra.Command {
	cmd := &cobra.Command{
		Use: "airgap", Short: "Carry images, charts and executables to a site with no internet", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newListImages(), newBundleArtifacts(), newKit(), newVerify())
	return cmd
}

// interruptible lets a command clear up after the first signal. A second one ends the process at once.
func interruptible(run func(ctx context.Context, cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop)
		err := run(ctx, cmd, args)
		if err != nil && ctx.Err() != nil {
			return errors.New("interrupted; no file was written")
		}
		return err
	}
}

type registryFlags struct{ registry.Options }

func (f *registryFlags) register(flags *pflag.FlagSet) {
	flags.StringVar((*string)(&f.Insecure), "insecure-registries", string(registry.Secure), "no, skip-tls-verify or plain-http")
	flags.StringArrayVar(&f.AuthFiles, "registries-config", nil, "file of logins, like Docker's config.json; repeatable (default Docker's or Podman's own)")
	flags.StringArrayVar(&f.CAFiles, "ca-file", nil, "PEM file of a private authority to trust; repeatable")
	f.Concurrency = 3
}

func (f *registryFlags) registerConcurrency(flags *pflag.FlagSet) {
	flags.IntVar(&f.Concurrency, "concurrency", f.Concurrency, "how many layers to fetch at once")
}

func parsePlatforms(texts []string) ([]ocispec.Platform, error) {
	var all []ocispec.Platform
	for _, text := range texts {
		platform, err := platforms.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("--platform %q is none; write one such as linux/amd64 or linux/arm64", text)
		} else if platform.OS != "linux" {
			return nil, fmt.Errorf("--platform %s: nodes run only Linux; write one such as linux/amd64", text)
		}
		all = append(all, platform)
	}
	return all, nil
}
