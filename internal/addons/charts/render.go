package charts

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	anychart "helm.sh/helm/v4/pkg/chart"
	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"atoll.dev/atoll/internal/version"
)

// Release is what a chart is rendered for.
type Release struct {
	Name, Namespace string
	// Values is YAML text.
	Values string
}

// Load unpacks an archive, and checks that it can be installed.
func Load(archive []byte) (*chart.Chart, error) {
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("it is not a chart's archive: %w", err)
	}
	if loaded.Metadata.Type == "library" {
		return nil, errors.New("it is a library, which only other charts can use")
	}
	var needed []anychart.Dependency
	for _, dependency := range loaded.Metadata.Dependencies {
		needed = append(needed, dependency)
	}
	if err := action.CheckDependencies(loaded, needed); err != nil {
		return nil, fmt.Errorf("it lacks dependencies, which `helm dependency build` adds: %w", err)
	}
	return loaded, nil
}

// ParseValues reads values as Helm reads a file of them.
func ParseValues(text string) (common.Values, error) {
	values, err := loader.LoadValues(strings.NewReader(text))
	if err != nil {
		// The parser's message may quote them.
		return nil, errors.New("the values are not a YAML mapping; write them as in a values.yaml")
	}
	return values, nil
}

// Render returns the CRDs, objects and hooks of a first install on this version of Kubernetes, as YAML documents.
// It asks no cluster, and leaves out the chart's tests, which are never run.
func Render(archive []byte, r Release) ([]byte, error) {
	loaded, err := Load(archive)
	if err != nil {
		return nil, err
	}
	values, err := ParseValues(r.Values)
	if err != nil {
		return nil, err
	}
	install := action.NewInstall(action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler)))
	install.ReleaseName, install.Namespace = r.Name, r.Namespace
	install.DryRunStrategy, install.IncludeCRDs, install.APIVersions = action.DryRunClient, true, stableKinds()
	// Only a program without Kubernetes in it has no such version, and then Helm's own is used.
	install.KubeVersion, _ = common.ParseKubeVersion(version.Kubernetes())
	result, err := install.Run(loaded, values)
	if err != nil {
		return nil, fmt.Errorf("render the chart %s: %w", loaded.Name(), err)
	}
	rendered, ok := result.(*release.Release)
	if !ok {
		return nil, fmt.Errorf("render the chart %s: Helm returned a %T", loaded.Name(), result)
	}
	manifests := []byte(rendered.Manifest)
	for _, hook := range rendered.Hooks {
		if slices.ContainsFunc(hook.Events, func(event release.HookEvent) bool { return event != release.HookTest }) {
			manifests = fmt.Appendf(manifests, "---\n# Source: %s\n%s\n", hook.Path, hook.Manifest)
		}
	}
	return manifests, nil
}

// stableKinds lists names such as apps/v1/Deployment, which a cluster tells Helm and which charts ask for.
func stableKinds() common.VersionSet {
	var kinds common.VersionSet
	for kind := range scheme.Scheme.AllKnownTypes() {
		if !strings.Contains(kind.Version, "alpha") && !strings.Contains(kind.Version, "beta") {
			kinds = append(kinds, kind.GroupVersion().String()+"/"+kind.Kind)
		}
	}
	return kinds
}
