package charts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/repo/v1"
)

// index is the little of an index.yaml that leads to an archive. Helm's own type keeps all of a large one in memory.
type index struct {
	Entries map[string][]struct {
		Version string   `yaml:"version"`
		URLs    []string `yaml:"urls"`
	} `yaml:"entries"`
}

func (s server) fromRepository(ctx context.Context, chartName, wanted string) ([]byte, error) {
	name := chartName
	if _, rest, qualified := strings.Cut(chartName, "/"); qualified {
		name = rest
	}
	if s.home.Scheme == "oci" {
		return s.fromRegistry(ctx, strings.TrimRight(s.URL, "/")+"/"+name, wanted)
	}
	content, err := s.get(ctx, s.home.JoinPath("index.yaml").String(), indexLimit)
	if err != nil {
		return nil, err
	}
	var list index
	if err := yaml.Unmarshal(content, &list); err != nil || list.Entries == nil {
		return nil, fmt.Errorf("%s is not a chart repository: its index.yaml is not an index", Public(s.URL))
	}
	entries := list.Entries[name]
	versions := make([]string, len(entries))
	for i, entry := range entries {
		versions[i] = entry.Version
	}
	version, err := pick(versions, wanted)
	if err != nil {
		return nil, err
	}
	urls := entries[slices.Index(versions, version)].URLs
	if len(urls) == 0 {
		return nil, errors.New("the repository's index gives no address for it")
	}
	address, err := repo.ResolveReferenceURL(s.URL, urls[0])
	if err != nil {
		return nil, errors.New("its address in the repository's index is not a URL")
	}
	return s.fromAddress(ctx, address, version)
}
