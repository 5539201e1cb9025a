// Package charts fetches and renders Helm charts. It needs no cluster, and reads none of Helm's own settings.
package charts

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// Source says where a chart's archive comes from.
type Source struct {
	// Chart is repository/chart, an oci:// address, or the URL or path of an archive or directory.
	Chart string
	// Version is one version or a range. Empty means the newest.
	Version    string
	Repository Repository
}

// Repository is a server of charts, with what it takes to be let in.
type Repository struct {
	URL                string
	Username, Password string
	// CA, Cert and Key are PEM. Each wins over its file.
	CA, Cert, Key             []byte
	CAFile, CertFile, KeyFile string
	Insecure                  bool
}

// FromConfig finds the repository of one of the config's charts.
func FromConfig(helm v1beta1.Helm, chart v1beta1.HelmChart) (Source, error) {
	source := Source{Chart: chart.ChartName, Version: chart.Version}
	r, found := helm.RepositoryOf(chart.ChartName)
	if !found && source.Form() == v1beta1.ChartInRepository {
		name, _, _ := strings.Cut(chart.ChartName, "/")
		return Source{}, fmt.Errorf("no repository is named %q; add it to spec.extensions.helm.repositories, or begin a path with / or ./", name)
	}
	source.Repository = Repository{
		URL: r.URL, Username: r.Username, Password: r.Password,
		CAFile: r.CAFile, CertFile: r.CertFile, KeyFile: r.KeyFile, Insecure: r.Insecure,
	}
	// Credentials that are written into an address move to where they are known to be secret.
	for _, address := range []*string{&source.Repository.URL, &source.Chart} {
		if u, err := url.Parse(*address); err == nil && u.User != nil {
			source.Repository.Username = u.User.Username()
			source.Repository.Password, _ = u.User.Password()
			u.User = nil
			*address = u.String()
		}
	}
	return source, nil
}

// Form says what kind of name Chart is.
func (s Source) Form() v1beta1.ChartForm { return v1beta1.FormOfChart(s.Chart) }

// String names the chart without any credentials.
func (s Source) String() string { return strings.TrimSpace(Public(s.Chart) + " " + s.Version) }

// KitDir holds the archives that came in a kit.
func KitDir(helmHome string) string { return filepath.Join(helmHome, "kit") }

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_-]+`)

// KitName is the name of the chart's archive in KitDir. Kits keep it, so it must never change.
func (s Source) KitName() string {
	chart, repository := Public(s.Chart), ""
	if s.Form() == v1beta1.ChartInRepository {
		repository = strings.TrimRight(Public(s.Repository.URL), "/")
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", repository, chart, s.Version))
	label := strings.Trim(unsafeInName.ReplaceAllString(strings.TrimSuffix(path.Base(chart), ".tgz"), "-"), "-")
	if label == "" {
		label = "chart"
	}
	return fmt.Sprintf("%.60s-%x.tgz", label, sum[:8])
}

// Public leaves out the parts of a URL that may be credentials. Other text stays as it is.
func Public(address string) string {
	if !strings.Contains(address, "://") {
		return address
	}
	u, err := parseURL(address)
	if err != nil {
		return "(not a URL)"
	}
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	return u.String()
}

// parseURL does not repeat the address in its error, as it may hold a password.
func parseURL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return nil, errors.New("the address is not a URL; write one such as https://charts.example.com")
	}
	return u, nil
}
