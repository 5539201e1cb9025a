package helm

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/dynamic"

	"atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/crd"
)

type (
	field  = apiextensionsv1.JSONSchemaProps
	fields = map[string]field
)

func define(ctx context.Context, client dynamic.Interface) error {
	text, number := field{Type: "string"}, field{Type: "integer"}
	described := func(kind, description string) field { return field{Type: kind, Description: description} }
	repository := field{Type: "object", Properties: fields{
		"url": text, "username": text, "password": text, "caFile": text, "certFile": text, "keyFile": text,
		"insecure": described("boolean", "Accepts any certificate, and a registry without TLS."),
		"configFrom": {Type: "object", Properties: fields{"secretRef": {
			Type: "object", Required: []string{"name"}, Properties: fields{"name": text, "namespace": text},
			Description: "A Secret whose keys url, username, password, ca.crt, tls.crt, tls.key and insecure win over the fields.",
		}}},
	}}
	column := func(name, kind, path string) apiextensionsv1.CustomResourceColumnDefinition {
		return apiextensionsv1.CustomResourceColumnDefinition{Name: name, Type: kind, JSONPath: path}
	}
	return crd.Define(ctx, client, v1beta1.Resource, v1beta1.Kind, apiextensionsv1.NamespaceScoped, apiextensionsv1.CustomResourceDefinitionVersion{
		Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &field{
			Type: "object", Description: "A Helm release, which is uninstalled when the object is deleted. Only those in kube-system count.",
			Properties: fields{
				"spec": {Type: "object", Properties: fields{
					"chartName":    described("string", "repository/chart, an oci:// address, or the URL or path of an archive."),
					"releaseName":  described("string", "The object's name by default."),
					"version":      described("string", "A version or a range. The newest by default."),
					"namespace":    described("string", "Where to install. It is created if need be."),
					"values":       described("string", "YAML text, as in a values.yaml."),
					"timeout":      described("string", "The limit of each wait, 10m by default."),
					"forceUpgrade": described("boolean", "Takes back fields that others have changed. True by default."),
					"order":        described("integer", "Charts of a lower order are deployed first."),
					"repository":   repository,
				}},
				"status": {Type: "object", Properties: fields{
					"releaseName": text, "namespace": text, "status": text, "appVersion": text, "version": text, "revision": number,
					"updated": text, "error": text, "valuesHash": text, "deployedGeneration": number, "waitsFor": text,
					"failedUpgrade": {Type: "object", Properties: fields{
						"attempt": text, "count": number, "at": {Type: "string", Format: "date-time"}, "cause": text,
					}},
				}},
			},
		}},
		Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
		AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{
			column("Version", "string", ".status.version"), column("Revision", "integer", ".status.revision"), column("Status", "string", ".status.status"),
			column("Waits For", "string", ".status.waitsFor"), column("Error", "string", ".status.error"),
		},
	})
}
