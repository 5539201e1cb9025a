package v1beta1

import (
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/api/yamldoc"
)

func (c *checker) checkExtensions() {
	const at path = "spec.extensions.helm"
	helm := c.spec.Extensions.Helm
	if helm.ConcurrencyLevel < 0 {
		c.invalid(at.Key("concurrencyLevel"), "is negative; give the number of charts to install at once")
	}
	repositories := map[string]path{}
	for i, repository := range helm.Repositories {
		item := at.Key("repositories").Index(i)
		c.checkRepository(item, repository)
		c.unique(repositories, item.Key("name"), repository.Name)
	}
	releases := map[string]path{}
	for i, chart := range helm.Charts {
		item := at.Key("charts").Index(i)
		c.checkChart(item, chart)
		c.checkChartName(item.Key("chartname"), chart.ChartName)
		c.unique(releases, item.Key("name"), chart.Name)
	}
	emptyOrOneOf(c, "spec.extensions.storage.type", c.spec.Extensions.Storage.Type, ExternalStorage, OpenEBSLocalStorage)
}

func (c *checker) checkRepository(at path, repository HelmRepository) {
	c.required(at.Key("name"), repository.Name, "the name by which charts refer to the repository")
	if (repository.CertFile == "") != (repository.KeyFile == "") {
		c.invalid(at, "has only one of certFile and keyfile; give both or neither")
	}
	if !c.required(at.Key("url"), repository.URL, "the repository's https:// or oci:// address") {
		return
	}
	if !isChartServer(repository.URL) {
		c.invalid(at.Key("url"), "is not a URL of charts; write one such as https://charts.example.com or oci://registry.example.com")
	}
}

func isChartServer(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && slices.Contains([]string{"https", "http", "oci"}, u.Scheme)
}

func (c *checker) checkChartName(at path, name string) {
	if !c.required(at, name, "repository/chart, an oci:// address or the path of an archive") {
		return
	}
	switch FormOfChart(name) {
	case ChartInRegistry, ChartAtURL:
		if !isChartServer(name) {
			c.invalid(at, "is not a URL of a chart; write one such as oci://registry.example.com/charts/app")
		}
	case ChartInRepository:
		_, chart, _ := strings.Cut(name, "/")
		if _, known := c.spec.Extensions.Helm.RepositoryOf(name); !known || chart == "" {
			c.invalid(at, "is not repository/chart with a name from spec.extensions.helm.repositories; add the repository, or begin a path with /")
		}
	}
}

// Helm leaves ten of a label's characters for the suffixes of charts.
const releaseNameLimit = 53

func (c *checker) checkChart(at path, chart HelmChart) {
	if c.required(at.Key("name"), chart.Name, "the name of the release") && (len(chart.Name) > releaseNameLimit || len(validation.IsDNS1123Subdomain(chart.Name)) > 0) {
		c.invalid(at.Key("name"), `%s is not a valid name; use up to %d lower-case letters, digits and inner "-"`, quote(chart.Name), releaseNameLimit)
	}
	c.dnsLabel(at.Key("namespace"), chart.Namespace, "the namespace to install into")
	c.checkEmbeddedYAML(at.Key("values"), chart.Values)
	var values yaml.Node
	if yaml.Unmarshal([]byte(chart.Values), &values) == nil && len(values.Content) > 0 && !slices.Contains([]string{"!!map", "!!null"}, values.Content[0].Tag) {
		c.invalid(at.Key("values"), "is not a mapping; write the text of a values.yaml, not its name")
	}
	if chart.Timeout.Duration < time.Second {
		c.invalid(at.Key("timeout"), "is %s, as a bare number counts nanoseconds; write at least a second, with a unit, such as 10m", chart.Timeout.Duration)
	}
}

func (c *checker) checkPatches(list path, patches []Patch) {
	for i, patch := range patches {
		target, body := list.Index(i).Key("target"), list.Index(i).Key("patch")
		c.required(target.Key("kind"), patch.Target.Kind, "the kind of the object to patch")
		c.required(target.Key("name"), patch.Target.Name, "the name of the object to patch")
		oneOf(c, body.Key("type"), patch.Patch.Type, PatchJSON, PatchMerge, PatchStrategicMerge)
		if c.required(body.Key("content"), patch.Patch.Content, "the patch as JSON or YAML text") && !json.Valid([]byte(patch.Patch.Content)) {
			c.checkEmbeddedYAML(body.Key("content"), patch.Patch.Content)
		}
	}
}

// checkEmbeddedYAML checks the syntax of a value that is YAML text itself.
func (c *checker) checkEmbeddedYAML(at path, text string) {
	_, err := yamldoc.Load("", []byte(text))
	if broken, ok := errors.AsType[*yamldoc.Error](err); ok {
		c.invalid(at, "line %d of this text: %s", broken.Problems[0].Line, broken.Problems[0].Message)
	}
}
