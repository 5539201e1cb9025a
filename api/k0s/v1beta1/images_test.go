package v1beta1

import (
	"fmt"
	"strings"
	"testing"
)

func TestImageRepositoryAndPullPolicy(t *testing.T) {
	const chart = ", extensions: {helm: {charts: [{name: a, chartname: ./a, namespace: a}]}}"
	for spec, want := range map[string]string{
		"images: {repository: registry.example.com}":              "",
		"images: {repository: 'localhost:5000/a/b/'}":             "",
		"images: {repository: '[2001:db8::1]:5000/mirror'}":       "",
		"images: {repository: 'https://registry.example.com'}":    "without a scheme",
		"images: {repository: 'me:hunter2@registry.example.com'}": "without a scheme, login",
		"images: {repository: 'registry.example.com/a:1'}":        "or tag",
		"images: {repository: mirror}":                            "is not a registry",
		"images: {default_pull_policy: Never}" + chart:            "",
		"images: {default_pull_policy: Never}":                    "has no effect yet",
	} {
		_, findings, err := Parse("k0s.yaml", []byte("spec: {"+spec+"}"))
		got := fmt.Sprint(findings, err)
		if want == "" && got != "[] <nil>" || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: %s, want %q", spec, got, want)
		}
	}
}
