package clusterfile

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// sortDocuments tells the three sorts apart, and keeps the manifests.
func (f *File) sortDocuments(documents []yamldoc.Node) (clusters, configs []yamldoc.Node) {
	k0sGroup, _, _ := strings.Cut(k0s.APIVersion, "/")
	for _, doc := range documents {
		group, _, _ := strings.Cut(strings.ToLower(doc.Get("apiVersion").Text()), "/")
		kind := doc.Get("kind").Text()
		// Other projects have kinds with these names too.
		oursByName := strings.EqualFold(kind, v1beta1.ClusterKind) || strings.EqualFold(kind, k0s.ClusterConfigKind)
		hasHosts := doc.Get("spec").Get("hosts").Has("")
		switch {
		case strings.HasPrefix(group, "k0sctl"), hasHosts && (group == "" && kind == "" || oursByName && (group == "" || strings.Contains(group, "k0s"))):
			clusters = append(clusters, doc)
		case group == k0sGroup, group == "" && strings.EqualFold(kind, k0s.ClusterConfigKind), oursByName && strings.Contains(group, "k0sproject"):
			configs = append(configs, doc)
		default:
			f.addManifest(doc)
		}
	}
	return clusters, configs
}

func (f *File) addManifest(doc yamldoc.Node) {
	if doc.Get("apiVersion").Text() == "" || doc.Get("kind").Text() == "" {
		doc.Report(yamldoc.Invalid, "", "this document has no apiVersion and kind, so it is neither a cluster nor something to apply to one; add them, or remove the document")
		return
	}
	var object runtime.Object
	data, err := yaml.YAMLToJSON(doc.YAML())
	if err == nil {
		object, _, err = unstructured.UnstructuredJSONScheme.Decode(data, nil, nil)
	}
	// The libraries' errors quote the document, which may be a Secret.
	if err != nil {
		doc.Report(yamldoc.Invalid, "", "this document is not a Kubernetes object; check the case and form of apiVersion and kind, and that all keys are text")
		return
	}
	keep := func(manifest *unstructured.Unstructured) {
		if manifest.GetAPIVersion() == "" || manifest.GetKind() == "" || manifest.GetName() == "" {
			doc.Report(yamldoc.Invalid, "", "an object to apply needs apiVersion, kind and metadata.name; add what is missing")
		}
		f.Manifests = append(f.Manifests, manifest)
	}
	switch object := object.(type) {
	case *unstructured.Unstructured:
		keep(object)
	case *unstructured.UnstructuredList:
		for i := range object.Items {
			keep(&object.Items[i])
		}
	}
}
