package etcdmember

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/dynamic"

	"atoll.dev/atoll/api/etcd/v1beta1"
	"atoll.dev/atoll/internal/crd"
)

type schemas = map[string]apiextensionsv1.JSONSchemaProps

func define(ctx context.Context, client dynamic.Interface) error {
	text := apiextensionsv1.JSONSchemaProps{Type: "string"}
	condition := apiextensionsv1.JSONSchemaProps{Type: "object", Required: []string{"type", "status"}, Properties: schemas{
		"type": text, "status": text, "message": text, "lastTransitionTime": {Type: "string", Format: "date-time"},
	}}
	column := func(name, path string) apiextensionsv1.CustomResourceColumnDefinition {
		return apiextensionsv1.CustomResourceColumnDefinition{Name: name, Type: "string", JSONPath: path}
	}
	return crd.Define(ctx, client, v1beta1.Resource, v1beta1.Kind, apiextensionsv1.ClusterScoped, apiextensionsv1.CustomResourceDefinitionVersion{
		Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
			Type: "object", Description: "A controller's member of etcd. The object stays after the member has gone.",
			Properties: schemas{
				"spec": {Type: "object", Properties: schemas{
					"leave": {Type: "boolean", Description: "Removes the member, unless that would cost etcd its quorum."},
				}},
				"status": {Type: "object", Properties: schemas{
					"peerAddress": text, "memberID": text, "reconcileStatus": text, "message": text,
					"conditions": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &condition}},
				}},
			},
		}},
		Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
		AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{
			column("Peer Address", ".status.peerAddress"), column("Member ID", ".status.memberID"),
			column("Joined", `.status.conditions[?(@.type=="Joined")].status`), column("Reconcile Status", ".status.reconcileStatus"),
		},
	})
}
