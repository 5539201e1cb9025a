package v1beta1

import (
	"net/url"
	"strings"
)

// ChartForm is one of the ways to name a chart.
type ChartForm int

// The forms.
const (
	// ChartInRepository is repository/chart.
	ChartInRepository ChartForm = iota
	// ChartInRegistry is an oci:// address.
	ChartInRegistry
	// ChartAtURL is the address of an archive.
	ChartAtURL
	// ChartAtPath is an archive or a directory on the host.
	ChartAtPath
)

// FormOfChart tells by the name alone, so that every host comes to the same answer.
func FormOfChart(name string) ChartForm {
	switch {
	case strings.HasPrefix(name, "oci://"):
		return ChartInRegistry
	case strings.Contains(name, "://"):
		return ChartAtURL
	case strings.HasPrefix(name, "/"), strings.HasPrefix(name, "."), strings.HasSuffix(name, ".tgz"), strings.HasSuffix(name, ".tar.gz"):
		return ChartAtPath
	}
	return ChartInRepository
}

// RepositoryOf returns the repository that a chart's name begins with.
// For an address it is the one on the same host whose path is the longest prefix, or else any on that host.
func (h Helm) RepositoryOf(chartName string) (best HelmRepository, found bool) {
	if FormOfChart(chartName) == ChartInRepository {
		name, _, _ := strings.Cut(chartName, "/")
		for _, repository := range h.Repositories {
			if repository.Name == name {
				return repository, true
			}
		}
		return best, false
	}
	chart, err := url.Parse(chartName)
	if err != nil || chart.Host == "" {
		return best, false
	}
	longest := -1
	for _, repository := range h.Repositories {
		u, err := url.Parse(repository.URL)
		if err != nil || u.Scheme != chart.Scheme || u.Host != chart.Host {
			continue
		}
		length := 0
		if prefix := strings.TrimRight(u.Path, "/") + "/"; strings.HasPrefix(chart.Path+"/", prefix) {
			length = len(prefix)
		}
		if length > longest {
			best, found, longest = repository, true, length
		}
	}
	return best, found
}
