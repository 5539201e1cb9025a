// Package templates finds the chart of each template, and says whether it can be used.
package templates

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/fleet/stock"
	"atoll.dev/atoll/internal/host/durable"
)

// RepositoryKind is Flux's, by which k0rdent's templates name a server of charts.
var RepositoryKind = schema.GroupVersionKind{Group: "source.toolkit.fluxcd.io", Version: "v1", Kind: "HelmRepository"}

// Library keeps a copy of each chart, so that a template outlasts its server.
type Library struct {
	objects.API
	Stock *stock.Stock
}

// Chart returns the archive of a source. If pinned is not empty, it takes only the chart with that digest.
func (l Library) Chart(ctx context.Context, namespace string, source kcm.HelmSource, pinned string) (archive []byte, digest string, err error) {
	if spec := source.ChartSpec; spec != nil && spec.SourceRef.Name == kcm.OwnRepository && builtIn()[spec.Chart] != nil {
		// It follows the executable.
		return builtIn()[spec.Chart], "", nil
	}
	kept := func(digest string) string { return filepath.Join(l.Stock.Dir, ".charts", filepath.Base(digest)+".tgz") }
	if archive, err := os.ReadFile(kept(pinned)); err == nil {
		return archive, pinned, nil
	}
	if archive, err = l.fetch(ctx, namespace, source); err != nil {
		return nil, pinned, err
	}
	if digest, err = charts.Digest(archive); err != nil {
		return nil, pinned, fmt.Errorf("it is not a chart's archive: %w", err)
	} else if pinned != "" && digest != pinned {
		return nil, pinned, errors.New("its source now has another chart than the template first got; make a new template for that")
	}
	if err := checkSchemas(archive); err != nil {
		return nil, pinned, err
	}
	if err := durable.MkdirAll(filepath.Dir(kept(digest)), 0o700); err != nil {
		return nil, pinned, err
	}
	return archive, digest, durable.WriteFile(kept(digest), archive, 0o600)
}

func (l Library) fetch(ctx context.Context, namespace string, source kcm.HelmSource) ([]byte, error) {
	spec := source.ChartSpec
	switch {
	case (spec == nil) == (source.ChartRef == nil):
		return nil, errors.New("spec.helm needs either chartSpec or chartRef")
	case spec == nil:
		content, err := objects.Content(ctx, l, namespace, *source.ChartRef)
		if err != nil {
			return nil, err
		} else if len(content) != 1 {
			return nil, fmt.Errorf("%s has %d keys; give it one, with the chart's archive", source.ChartRef.Name, len(content))
		}
		return slices.Collect(maps.Values(content))[0], nil
	case spec.SourceRef.Kind != RepositoryKind.Kind:
		return nil, fmt.Errorf("a %s cannot be read; name a HelmRepository", spec.SourceRef.Kind)
	case spec.SourceRef.Name == kcm.OwnRepository:
		return l.Stock.Template(spec.Chart, spec.Version)
	case strings.Contains(spec.Chart, "/") || strings.HasPrefix(spec.Chart, "."):
		return nil, fmt.Errorf("%q is no chart's name; put the path into the repository's URL", spec.Chart)
	}
	repository, err := l.repository(ctx, client.ObjectKey{Namespace: namespace, Name: spec.SourceRef.Name})
	if err != nil {
		return nil, err
	}
	return charts.Source{Chart: "repository/" + spec.Chart, Version: spec.Version, Repository: repository}.Fetch(ctx)
}

func (l Library) repository(ctx context.Context, key client.ObjectKey) (r charts.Repository, err error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(RepositoryKind)
	type secretRef struct {
		Name string `json:"name"`
	}
	var flux struct {
		Spec struct {
			URL           string    `json:"url"`
			Insecure      bool      `json:"insecure"`
			SecretRef     secretRef `json:"secretRef"`
			CertSecretRef secretRef `json:"certSecretRef"`
		} `json:"spec"`
	}
	if err := l.Fresh.Get(ctx, key, object); err != nil {
		return r, err
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &flux); err != nil {
		return r, fmt.Errorf("the HelmRepository %s: %w", key.Name, err)
	}
	if scheme, _, _ := strings.Cut(flux.Spec.URL, "://"); !slices.Contains([]string{"https", "http", "oci"}, scheme) {
		return r, fmt.Errorf("the url of the HelmRepository %s must begin with https://, http:// or oci://", key.Name)
	}
	secrets := map[string][]byte{}
	for _, ref := range []secretRef{flux.Spec.SecretRef, flux.Spec.CertSecretRef} {
		if ref.Name != "" {
			content, err := objects.Identity(ctx, l, key.Namespace, ref.Name)
			if maps.Copy(secrets, content); err != nil {
				return r, err
			}
		}
	}
	return charts.Repository{
		URL: flux.Spec.URL, Insecure: flux.Spec.Insecure, Username: string(secrets["username"]), Password: string(secrets["password"]),
		CA: secrets["ca.crt"], Cert: secrets["tls.crt"], Key: secrets["tls.key"],
	}, nil
}

// Service returns the chart of a ServiceTemplate. Plain manifests are made into one.
func (l Library) Service(ctx context.Context, t *kcm.ServiceTemplate) (archive []byte, digest string, err error) {
	resources := t.Spec.Resources
	switch {
	case t.Spec.Kustomize != nil:
		return nil, "", errors.New("kustomize is not supported; put the output of `kubectl kustomize` into a ConfigMap, and name that in resources")
	case (t.Spec.Helm == nil) == (resources == nil):
		return nil, "", errors.New("spec needs either helm or resources")
	case resources == nil:
		return l.Chart(ctx, t.Namespace, *t.Spec.Helm, t.Status.ChartDigest)
	case resources.LocalSourceRef == nil || resources.RemoteSourceSpec != nil || strings.Trim(resources.Path, "./") != "":
		return nil, "", errors.New("resources come only from the keys of a ConfigMap or Secret; name it in localSourceRef, with no path")
	}
	content, err := objects.Content(ctx, l, t.Namespace, *resources.LocalSourceRef)
	if err != nil {
		return nil, "", err
	} else if len(content) == 0 {
		return nil, "", fmt.Errorf("%s is empty; put manifests there", resources.LocalSourceRef.Name)
	}
	// As files, they stay text.
	files := map[string][]byte{"templates/all.yaml": []byte("{{ range $path, $_ := .Files.Glob \"files/*\" }}\n---\n{{ $.Files.Get $path }}{{ end }}")}
	for name, text := range content {
		files["files/"+name] = text
	}
	return pack("resources", "", files), "", nil
}
