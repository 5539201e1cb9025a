package charts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v4/pkg/registry"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/bounded"
)

const (
	// A release holds its chart in a Secret of at most 1 MiB, so no chart that can be installed comes near this.
	archiveLimit bounded.Limit = 32
	indexLimit   bounded.Limit = 128
)

// Fetch returns the chart as a .tgz that Helm can load. The same directory always gives the same bytes.
func (s Source) Fetch(ctx context.Context) ([]byte, error) {
	archive, err := s.fetch(ctx)
	if err == nil {
		_, err = Load(archive)
	}
	if err != nil {
		return nil, fmt.Errorf("get the chart %s: %w", s, err)
	}
	return archive, nil
}

func (s Source) fetch(ctx context.Context) ([]byte, error) {
	if s.Form() == v1beta1.ChartAtPath {
		return ReadLocal(s.Chart)
	}
	server, err := s.connect()
	if err != nil {
		return nil, err
	}
	defer server.client.CloseIdleConnections()
	if s.Form() == v1beta1.ChartInRepository {
		return server.fromRepository(ctx, s.Chart, s.Version)
	}
	return server.fromAddress(ctx, s.Chart, s.Version)
}

// pick returns the wanted version, or the newest in the wanted range.
func pick(available []string, wanted string) (string, error) {
	if wanted != "" && slices.Contains(available, wanted) {
		return wanted, nil
	}
	var versions []*semver.Version
	for _, text := range available {
		if version, err := semver.NewVersion(text); err == nil {
			versions = append(versions, version)
		}
	}
	if len(versions) == 0 {
		return "", errors.New("the repository has no version of it")
	}
	slices.SortFunc(versions, func(a, b *semver.Version) int { return b.Compare(a) })
	newestFirst := make([]string, len(versions))
	for i, version := range versions {
		newestFirst[i] = version.Original()
	}
	version, err := registry.GetTagMatchingVersionOrConstraint(newestFirst, wanted)
	if err != nil {
		return "", fmt.Errorf("no version matches %q; the newest is %s", cmp.Or(wanted, "*"), newestFirst[0])
	}
	return version, nil
}
