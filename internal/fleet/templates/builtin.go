package templates

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
)

// The built-in charts are put together from what all share and what each provider has.
// A change in what they render as a pool's settings would replace every machine of every fleet.
//
//go:embed charts
var parts embed.FS

var builtIn = sync.OnceValue(func() map[string][]byte {
	all := map[string][]byte{}
	for provider, where := range map[string]string{"proxmox": "VMs of Proxmox", "ssh": "machines that exist"} {
		for distribution, section := range map[string]string{"atoll": "k0s", "k3s": "k3s"} {
			name := provider + "-" + distribution
			all[name] = pack(name, fmt.Sprintf("description: %s on %s\nannotations: {%s: 'infrastructure-%s, control-plane-%[1]s, bootstrap-%[1]s', distribution: %[1]s, section: %[5]s}\n",
				distribution, where, kcm.ProvidersAnnotation, provider, section), map[string][]byte{
				"templates/cluster.yaml": part("cluster.yaml"), "templates/machines.yaml": part(provider + "/machines.yaml"),
				"values.yaml":        slices.Concat(part("values.yaml"), part(provider+"/values.yaml"), []byte(section+": {}\n")),
				"values.schema.json": schemaOf("schema.yaml", provider+"/schema.yaml", section+".schema.yaml"),
			})
		}
	}
	return all
})

// BuiltIn returns the archive of a built-in template, or nil.
func BuiltIn(name string) []byte { return builtIn()[name] }

func part(name string) []byte {
	content, err := parts.ReadFile("charts/" + name)
	if err != nil {
		panic(err)
	}
	return content
}

// schemaOf joins files that each list some of the top-level properties.
func schemaOf(names ...string) []byte {
	properties := map[string]json.RawMessage{}
	for _, name := range names {
		var some map[string]json.RawMessage
		if err := yaml.Unmarshal(part(name), &some); err != nil {
			panic(err)
		}
		maps.Copy(properties, some)
	}
	all, _ := json.MarshalIndent(properties, "", " ") // It was JSON a moment ago.
	return fmt.Appendf(nil, `{"type": "object", "additionalProperties": false, "properties": %s}`, all)
}

// pack makes a chart's archive. The same files give the same bytes.
func pack(name, metadata string, files map[string][]byte) []byte {
	files["Chart.yaml"] = fmt.Appendf(nil, "apiVersion: v2\nname: %s\nversion: 1.0.0\n%s", name, metadata)
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipper)
	// A buffer takes all.
	for _, path := range slices.Sorted(maps.Keys(files)) {
		_ = entries.WriteHeader(&tar.Header{Name: name + "/" + path, Mode: 0o644, Size: int64(len(files[path]))})
		_, _ = entries.Write(files[path])
	}
	_, _ = entries.Close(), zipper.Close()
	return archive.Bytes()
}

// Publish writes the ClusterTemplates of the built-in charts.
func Publish(ctx context.Context, c client.Client) error {
	for name := range builtIn() {
		t := &kcm.ClusterTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: kcm.SystemNamespace, Name: name, Labels: map[string]string{kcm.ManagedLabel: "true"}}}
		t.Spec.Helm.ChartSpec = &kcm.ChartSpec{Chart: name, SourceRef: kcm.Reference{Kind: RepositoryKind.Kind, Name: kcm.OwnRepository}}
		err := c.Get(ctx, client.ObjectKeyFromObject(t), &kcm.ClusterTemplate{})
		if apierrors.IsNotFound(err) {
			err = c.Create(ctx, t)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Find returns a namespace's ClusterTemplate. The built-in ones serve all namespaces.
func Find(ctx context.Context, from client.Reader, namespace, name string) (*kcm.ClusterTemplate, error) {
	t := &kcm.ClusterTemplate{}
	err := from.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, t)
	if apierrors.IsNotFound(err) && builtIn()[name] != nil {
		err = from.Get(ctx, client.ObjectKey{Namespace: kcm.SystemNamespace, Name: name}, t)
	}
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the namespace %s has no ClusterTemplate %s; the built-in ones are %q", namespace, name, slices.Sorted(maps.Keys(builtIn())))
	}
	return t, err
}
