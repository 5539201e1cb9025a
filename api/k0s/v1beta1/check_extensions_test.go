package v1beta1

import (
	"strings"
	"testing"
)

var namedChart = within(helm("repositories: [{name: r, url: 'oci://a'}], charts: [{namespace: a, _}]"))

func TestChartRefusals(t *testing.T) {
	for _, r := range []rule{
		{helm("repositories: [{name: a, url: 's3://a'}]"), "url", "not a URL of charts"},
		{helm("repositories: [{name: a, url: 'https://a', certFile: /a}]"), "repositories[0]", "give both"},
		{namedChart("name: My_App, chartname: r/a"), "name", "not a valid name"},
		{namedChart("name: " + strings.Repeat("a", 54) + ", chartname: r/a"), "name", "up to 53"},
		{namedChart("name: a, chartname: other/a"), "chartname", "add the repository"},
		{namedChart("name: a, chartname: r"), "chartname", "repository/chart"},
		{namedChart("name: a, chartname: 'file:///a.tgz'"), "chartname", "not a URL"},
		{namedChart("name: a, chartname: r/a, values: values.yaml"), "values", "not a mapping"},
	} {
		r.check(t, problemsOf("spec: {"+r.spec+"}"))
	}
}

func TestChartsAccepted(t *testing.T) {
	for _, fields := range []string{
		"chartname: r/a, values: '# nothing'", "chartname: r/a, values: '---'", "chartname: 'oci://b/a', values: 'a: 1'",
		"chartname: 'https://b/a.tgz'", "chartname: /srv/a", "chartname: ./a", "chartname: a-1.0.0.tgz",
	} {
		_, findings := mustParse(t, "spec: {"+namedChart("name: a.b, "+fields)+"}")
		wantEqual(t, fields, findings, nil)
	}
}
